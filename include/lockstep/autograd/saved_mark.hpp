#pragma once

#include <memory>

#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// While this lives, a block that has no other purpose counts as an activation. It does not keep
/// the block alive, nor add to the owners by whose number a kernel decides to overwrite it.
class SavedMark {
 public:
  SavedMark() = default;
  explicit SavedMark(const std::shared_ptr<Storage>& block) : block_(block) {
    block->account().add_saves(1);
  }
  SavedMark(const SavedMark& other) : block_(other.block_) { count(1); }
  SavedMark(SavedMark&&) noexcept = default;
  SavedMark& operator=(SavedMark other) noexcept {
    block_.swap(other.block_);
    return *this;
  }
  ~SavedMark() { count(-1); }

 private:
  void count(int saves) const {
    if (const std::shared_ptr<Storage> block = block_.lock()) block->account().add_saves(saves);
  }

  std::weak_ptr<Storage> block_;
};

}  // namespace lockstep::detail
