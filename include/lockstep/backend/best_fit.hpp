#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <utility>

namespace lockstep::detail {

/// The bookkeeping of a best-fit allocator, which both back ends use. It cuts each block from the
/// smallest gap (free range) that is large enough, and merges a released block with the gaps beside
/// it in the same segment. It never touches the memory, which may be a GPU's. The caller obtains
/// the segments and does the locking.
class BestFit {
 public:
  /// The size and the address of each gap, smallest first.
  using Gaps = std::set<std::pair<std::size_t, std::byte*>>;

  /// If cutting a block would leave a gap of at most `useless_rest` bytes, the block gets those
  /// bytes too.
  explicit BestFit(std::size_t useless_rest = 0) : useless_rest_(useless_rest) {}

  const Gaps& gaps() const { return gaps_; }

  void add_segment(std::byte* start, std::size_t size) {
    blocks_.emplace(start, Block{start, size, true});
    gaps_.emplace(size, start);
  }
  /// Whether no block of the segment is in use.
  bool is_idle(std::byte* segment, std::size_t size) const {
    return gaps_.contains({size, segment});
  }
  void remove_idle(std::byte* segment, std::size_t size) {
    gaps_.erase({size, segment});
    blocks_.erase(segment);
  }

  /// Returns a block of at least `size` bytes, or null if no gap is large enough.
  std::byte* take(std::size_t size) {
    const auto gap = gaps_.lower_bound({size, nullptr});
    if (gap == gaps_.end()) return nullptr;
    const auto place = blocks_.find(gap->second);
    auto& [start, block] = *place;
    if (const std::size_t rest = block.size - size; rest > useless_rest_) {
      blocks_.emplace_hint(std::next(place), start + size, Block{block.segment, rest, true});
      gaps_.emplace(rest, start + size);
      block.size = size;
    }
    gaps_.erase(gap);
    block.is_gap = false;
    return start;
  }

  void give_back(void* start) {
    auto block = blocks_.find(static_cast<std::byte*>(start));
    const auto joins = [&](Blocks::iterator other) {
      return other->second.is_gap && other->second.segment == block->second.segment;
    };
    if (const auto next = std::next(block); next != blocks_.end() && joins(next)) {
      gaps_.erase({next->second.size, next->first});
      block->second.size += next->second.size;
      blocks_.erase(next);
    }
    if (block != blocks_.begin() && joins(std::prev(block))) {
      const auto previous = std::prev(block);
      gaps_.erase({previous->second.size, previous->first});
      previous->second.size += block->second.size;
      blocks_.erase(block);
      block = previous;
    }
    block->second.is_gap = true;
    gaps_.emplace(block->second.size, block->first);
  }

 private:
  struct Block {
    std::byte* segment;
    std::size_t size;
    bool is_gap;
  };
  using Blocks = std::map<std::byte*, Block>;

  std::size_t useless_rest_;
  Blocks blocks_;
  Gaps gaps_;
};

}  // namespace lockstep::detail
