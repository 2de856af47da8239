#pragma once

#include <memory>
#include <utility>

#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// While this lives, a block that has no other purpose counts as an activation. It does not keep
/// the block alive, nor add to the owners by whose number a kernel decides to overwrite it.
class SavedMark {
 public:
  SavedMark() = default;
  /// `is_recomputed` says that the block is saved by or inside `recompute`. It is then counted
  /// separately, so that an out-of-memory error does not suggest `recompute` to free it.
  SavedMark(const std::shared_ptr<Storage>& block, bool is_recomputed)
      : block_(block), is_recomputed_(is_recomputed) {
    block->account().add_saves(1, is_recomputed);
  }
  SavedMark(const SavedMark& other) : block_(other.block_), is_recomputed_(other.is_recomputed_) {
    count(1);
  }
  SavedMark(SavedMark&&) noexcept = default;
  SavedMark& operator=(SavedMark other) noexcept {
    block_.swap(other.block_);
    std::swap(is_recomputed_, other.is_recomputed_);
    return *this;
  }
  ~SavedMark() { count(-1); }

 private:
  void count(int saves) const {
    if (const std::shared_ptr<Storage> block = block_.lock())
      block->account().add_saves(saves, is_recomputed_);
  }

  std::weak_ptr<Storage> block_;
  bool is_recomputed_ = false;
};

}  // namespace lockstep::detail
