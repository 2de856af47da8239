#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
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

/// The order of an epoch's samples. Unless it is shuffled it takes no memory.
class SampleOrder {
 public:
  void shuffle(std::size_t size, std::uint64_t seed, std::uint64_t stream) {
    if (size <= UINT32_MAX) {
      narrow_ = shuffled_indices<std::uint32_t>(size, seed, stream);
    } else {
      wide_ = shuffled_indices<std::int64_t>(size, seed, stream);
    }
  }

  /// Returns the indices of the `count` samples from place `first` on.
  std::vector<std::int64_t> slice(std::int64_t first, std::int64_t count) const {
    if (!narrow_.empty()) return {narrow_.begin() + first, narrow_.begin() + first + count};
    if (!wide_.empty()) return {wide_.begin() + first, wide_.begin() + first + count};
    std::vector<std::int64_t> indices(static_cast<std::size_t>(count));
    std::iota(indices.begin(), indices.end(), first);
    return indices;
  }

 private:
  std::vector<std::uint32_t> narrow_;
  std::vector<std::int64_t> wide_;
};

}  // namespace lockstep::detail
