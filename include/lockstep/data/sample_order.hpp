#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "lockstep/core/philox.hpp"

namespace lockstep::detail {

/// Returns the numbers below `size` after a Fisher-Yates shuffle. Saved runs resume in this order,
/// so it must never change. `std::shuffle` would give another under each standard library.
template <class Index>
std::vector<Index> shuffled_indices(std::size_t size, std::uint64_t seed, std::uint64_t stream) {
  std::vector<Index> order;
  order.reserve(size);
#ifdef MADV_HUGEPAGE
  // With small pages, nearly every swap in a large array would also miss the TLB.
  constexpr std::size_t huge_page = std::size_t{2} << 20U;
  if (const std::size_t pages = size * sizeof(Index) / huge_page; pages > 1) {
    const std::size_t skip = huge_page - reinterpret_cast<std::uintptr_t>(order.data()) % huge_page;
    ::madvise(reinterpret_cast<char*>(order.data()) + skip, (pages - 1) * huge_page, MADV_HUGEPAGE);
  }
#endif
  order.resize(size);
  std::iota(order.begin(), order.end(), Index{0});
  // The places of a run of swaps are drawn and fetched first, so that their cache misses overlap.
  std::array<std::uint64_t, 32> places{};
  for (std::size_t left = size; left > 1;) {
    for (std::size_t i = 0; i < places.size(); ++i) places[i] = philox(seed, left - i, stream).low;
    const std::size_t swaps = std::min(places.size(), left - 1);
    for (std::size_t i = 0; i < swaps; ++i) {
      places[i] %= left - i;
      __builtin_prefetch(&order[places[i]], 1);
    }
    for (std::size_t i = 0; i < swaps; ++i) std::swap(order[--left], order[places[i]]);
  }
  return order;
}

/// Returns the number at `place` of a random permutation of the numbers below `size`. A Feistel
/// network permutes the numbers below a power of 4, and is applied until the result is in range,
/// which takes under four times on average (Black and Rogaway, 2002). Saved runs resume in this
/// order, so it must never change.
std::uint64_t permuted_index(std::uint64_t place, std::uint64_t size, RandomBits key);

class SampleWeights;

/// The order of an epoch's samples, or of a subset's. Until it is set, it is 0, 1, 2, ... and takes
/// no memory.
class SampleOrder {
 public:
  /// Up to this many samples are shuffled in a list, of at most 256 MiB. For more, the index at
  /// each place is computed when it is needed.
  static constexpr std::int64_t most_listed = std::int64_t{1} << 26;

  SampleOrder() = default;
  explicit SampleOrder(std::vector<std::int64_t> indices) : wide_(std::move(indices)) {}

  /// `always_listed` gives the order of runs that were saved when every shuffle had a list.
  void shuffle(std::int64_t size, std::uint64_t seed, std::uint64_t stream,
               bool always_listed = false);
  /// Makes the order an epoch's draws from `weights`.
  void draw(const std::shared_ptr<const SampleWeights>& weights, std::uint64_t seed,
            std::uint64_t stream);

  /// Returns the index of the sample at `place`.
  std::int64_t at(std::int64_t place) const;
  /// Returns the indices of the `count` samples from place `first` on.
  std::vector<std::int64_t> slice(std::int64_t first, std::int64_t count) const;

 private:
  // At most one of these four is set.
  std::vector<std::uint32_t> narrow_;
  std::vector<std::int64_t> wide_;
  std::shared_ptr<const SampleWeights> weights_;
  std::uint64_t permuted_size_ = 0;
  /// The key of the permutation, or the seed and the stream of the draws.
  RandomBits key_{};
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/sample_order-inl.hpp"
#endif
