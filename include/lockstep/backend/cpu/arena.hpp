#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <span>
#include <vector>

#include "lockstep/backend/best_fit.hpp"
#include "lockstep/backend/cpu/poison.hpp"

namespace lockstep::detail::cpu {

/// Allocates large blocks side by side in long segments of address space. The blocks that backward
/// releases merge into gaps that can serve any size, so a training step needs little more memory
/// than its tensors do at their peak. The caller does the locking.
class Arena {
 public:
  /// Returns the size of the pages that have been handed out and not yet returned to the system.
  std::size_t reserved_bytes() const { return reserved_pages_ * page_; }
  /// Returns how many allocations have increased `reserved_bytes`.
  std::size_t growths() const { return growths_; }

  /// Returns null if the system has no memory left.
  void* take(std::size_t bytes) {
    const std::size_t size = size_for(bytes);
    std::byte* block = blocks_.take(size);
    if (block == nullptr) {
      // The idle segments are too short for this block, and would pile up if sizes keep growing.
      remove_idle_segments();
      if (!add_segment(std::max(size, usual_segment)) && !add_segment(size)) return nullptr;
      block = blocks_.take(size);
    }
    const std::size_t fresh = mark_pages(block, size, Page::reserved);
    reserved_pages_ += fresh;
    if (fresh > 0) ++growths_;
    mark_usable(block, bytes, size);
    return block;
  }

  void give_back(void* block, std::size_t bytes) noexcept {
    mark_usable(block, 0, size_for(bytes));
    blocks_.give_back(block);
  }

  /// Returns the pages that are not in use to the system.
  void trim() noexcept {
    remove_idle_segments();
    for (const auto& [size, start] : blocks_.gaps()) {
      const std::size_t freed = mark_pages(start, size, Page::untouched);
      if (freed > 0) madvise(start, size, MADV_DONTNEED);
      reserved_pages_ -= freed;
    }
  }

 private:
  enum class Page : bool { untouched, reserved };

  static constexpr std::size_t usual_segment = std::size_t{1} << 30U;

  /// Rounds up to whole pages, with at least one spare byte in which AddressSanitizer can detect an
  /// overrun.
  std::size_t size_for(std::size_t bytes) const { return (bytes / page_ + 1) * page_; }

  bool add_segment(std::size_t size) {
    void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return false;
    auto* start = static_cast<std::byte*>(mapped);
#ifdef MADV_HUGEPAGE
    // Huge pages speed up every pass over a large tensor, but would double the memory of a small
    // program. So the first 8 MiB of the first segment keep ordinary pages.
    const std::size_t small_start = segments_.empty() ? std::size_t{8} << 20U : 0;
    if (size > small_start) madvise(start + small_start, size - small_start, MADV_HUGEPAGE);
#endif
    segments_.emplace(start, std::vector<Page>(size / page_));
    blocks_.add_segment(start, size);
    return true;
  }

  void remove_idle_segments() noexcept {
    std::erase_if(segments_, [&](const auto& segment) {
      std::byte* start = segment.first;
      const std::size_t size = segment.second.size() * page_;
      if (!blocks_.is_idle(start, size)) return false;
      blocks_.remove_idle(start, size);
      reserved_pages_ -= mark_pages(start, size, Page::untouched);
      mark_usable(start, size, 0);
      munmap(start, size);
      return true;
    });
  }

  /// Sets the state of the pages in a range, and returns how many pages changed.
  std::size_t mark_pages(std::byte* start, std::size_t size, Page state) {
    auto& [origin, all] = *std::prev(segments_.upper_bound(start));
    const std::span<Page> pages(&all[static_cast<std::size_t>(start - origin) / page_],
                                size / page_);
    const auto unchanged = static_cast<std::size_t>(std::count(pages.begin(), pages.end(), state));
    std::fill(pages.begin(), pages.end(), state);
    return pages.size() - unchanged;
  }

  const std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::map<std::byte*, std::vector<Page>> segments_;
  BestFit blocks_;
  std::size_t reserved_pages_ = 0;
  std::size_t growths_ = 0;
};

}  // namespace lockstep::detail::cpu
