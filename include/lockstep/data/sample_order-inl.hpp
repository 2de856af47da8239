#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/core/hash.hpp"
#include "lockstep/data/sample_order.hpp"
#include "lockstep/data/sample_weights.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::uint64_t permuted_index(std::uint64_t place, std::uint64_t size,
                                             RandomBits key) {
  constexpr std::uint64_t rounds = 8;
  const auto half = static_cast<unsigned>(std::bit_width(size - 1) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::uint64_t low = place & mask;
      const std::uint64_t mixed = hash_combine(key.low + round * (key.high | 1U), low);
      place = low << half | (((place >> half) ^ mixed) & mask);
    }
  } while (place >= size);
  return place;
}

LOCKSTEP_INLINE void SampleOrder::shuffle(std::int64_t size, std::uint64_t seed,
                                          std::uint64_t stream, bool always_listed) {
  const auto count = static_cast<std::size_t>(size);
  if (size > most_listed && !always_listed) {
    permuted_size_ = count;
    key_ = philox(seed, 0, stream);
  } else if (count <= UINT32_MAX) {
    narrow_ = shuffled_indices<std::uint32_t>(count, seed, stream);
  } else {
    wide_ = shuffled_indices<std::int64_t>(count, seed, stream);
  }
}

LOCKSTEP_INLINE void SampleOrder::draw(const std::shared_ptr<const SampleWeights>& weights,
                                       std::uint64_t seed, std::uint64_t stream) {
  if (weights->has_replacement()) {
    weights_ = weights;
    key_ = RandomBits{seed, stream};
  } else {
    wide_ = weights->draw_distinct(seed, stream);
  }
}

LOCKSTEP_INLINE std::int64_t SampleOrder::at(std::int64_t place) const {
  if (!narrow_.empty()) return narrow_[place];
  if (!wide_.empty()) return wide_[place];
  if (weights_ != nullptr) return weights_->draw(key_.low, key_.high, place);
  if (permuted_size_ > 0)
    return static_cast<std::int64_t>(permuted_index(place, permuted_size_, key_));
  return place;
}

LOCKSTEP_INLINE std::vector<std::int64_t> SampleOrder::slice(std::int64_t first,
                                                             std::int64_t count) const {
  std::vector<std::int64_t> indices(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) indices[i] = at(first + i);
  return indices;
}

}  // namespace lockstep::detail
