#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "lockstep/backend/cpu/poison.hpp"

namespace lockstep::detail::cpu {

/// Allocates small blocks from a free list (a bin) for each size class, so that an allocation costs
/// a few instructions. A size is rounded up to whole cache lines, and then by at most an eighth, so
/// that similar sizes use the same bin. The caller does the locking.
class Bins {
 public:
  static constexpr std::size_t largest = std::size_t{32} << 10U;

  /// Returns the size of the blocks that are in use or in a bin.
  std::size_t reserved_bytes() const { return reserved_; }
  /// Returns how many allocations have increased `reserved_bytes`.
  std::size_t growths() const { return growths_; }

  /// Returns null if the system has no memory left.
  void* take(std::size_t bytes) {
    const std::size_t bin = bin_of(bytes);
    void* block = bins_[bin] != nullptr ? take_kept(bin) : take_fresh(bin);
    if (block == nullptr) return nullptr;
    in_use_ += capacity_of(bin);
    most_in_use_ = std::max(most_in_use_, in_use_);
    mark_usable(block, bytes, capacity_of(bin));
    return block;
  }

  void give_back(void* block, std::size_t bytes) noexcept {
    const std::size_t bin = bin_of(bytes);
    const std::size_t before_link = capacity_of(bin) - sizeof(Link);
    mark_usable(block, capacity_of(bin), capacity_of(bin));
    bins_[bin] = new (static_cast<std::byte*>(block) + before_link) Link{block, bins_[bin]};
    mark_usable(block, 0, before_link);
    in_use_ -= capacity_of(bin);
  }

  /// Frees the blocks that are not in use.
  void trim() noexcept {
    for (std::size_t bin = 0; bin < bins_.size(); ++bin) {
      while (bins_[bin] != nullptr) std::free(take_kept(bin));
    }
    reserved_ = in_use_;
  }

 private:
  /// A node of a free list, stored at the end of the free block. It is not poisoned, because
  /// LeakSanitizer follows no pointer in poisoned memory and would report the list as leaked.
  struct Link {
    void* block;
    Link* next;
  };

  static constexpr std::size_t alignment = 64;
  static constexpr std::size_t bins_per_doubling = 8;
  static constexpr std::size_t doublings = std::bit_width(largest / alignment / bins_per_doubling);

  // A bin's number encodes its size in cache lines as a floating-point number does, with an
  // exponent above three bits of mantissa.
  static std::size_t bin_of(std::size_t bytes) {
    const std::size_t lines = (bytes - 1) / alignment;
    const std::size_t shift = std::bit_width(lines / (2 * bins_per_doubling));
    return shift * bins_per_doubling + (lines >> shift);
  }
  static std::size_t capacity_of(std::size_t bin) {
    const std::size_t shift = std::max<std::size_t>(bin / bins_per_doubling, 1) - 1;
    return ((bin - shift * bins_per_doubling + 1) << shift) * alignment;
  }

  void* take_kept(std::size_t bin) {
    void* block = bins_[bin]->block;
    bins_[bin] = bins_[bin]->next;
    mark_usable(block, capacity_of(bin), capacity_of(bin));
    return block;
  }

  void* take_fresh(std::size_t bin) {
    // Empties the bins when they hold far more than was ever in use at once. Otherwise shapes that
    // keep changing would leave a whole step's blocks in every bin.
    constexpr std::size_t slack = std::size_t{32} << 20U;
    if (reserved_ > 2 * most_in_use_ + slack) trim();
    void* block = std::aligned_alloc(alignment, capacity_of(bin));
    if (block == nullptr) return nullptr;
    reserved_ += capacity_of(bin);
    ++growths_;
    return block;
  }

  std::array<Link*, doublings * bins_per_doubling> bins_{};
  std::size_t reserved_ = 0;
  std::size_t growths_ = 0;
  std::size_t in_use_ = 0;
  std::size_t most_in_use_ = 0;
};

}  // namespace lockstep::detail::cpu
