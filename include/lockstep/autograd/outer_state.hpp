#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// Keeps the earlier values of the tensors that a first run changes but did not make: buffers,
/// arguments, members and captures. They get those values back for a rerun, which repeats the
/// changes, and their present values afterwards. So each change takes effect only once.
class OuterState {
 public:
  /// Call before a write in place. The whole block is copied, which serves all its views.
  void keep_block(const std::shared_ptr<Storage>& block) {
    if (!has_block(block)) {
      const Array copy = copy_of(block);
      blocks_.push_back({block, copy, SavedMark(copy.storage, true)});
    }
  }
  bool has_block(const std::shared_ptr<Storage>& block) const {
    return std::ranges::any_of(blocks_, [&](const Block& b) { return b.place.lock() == block; });
  }

  /// Call before an assignment gives a parameter or buffer new memory.
  void keep_memory(const Var& state) {
    if (!has_memory(state)) memories_.emplace_back(state, state.array());
  }
  bool has_memory(const Var& state) const {
    return std::ranges::any_of(
        memories_, [&](const auto& entry) { return entry.first.identity() == state.identity(); });
  }

  /// Notes whether a parameter is frozen, since that decides what operations save.
  void keep_flag(const Var& parameter) { flags_.emplace_back(parameter, parameter->requires_grad); }

  /// Calls `function` while the tensors are as the first run found them.
  void rewound(const std::function<void()>& function) const {
    OuterState present;
    for (const Block& block : blocks_) {
      if (const std::shared_ptr<Storage> place = block.place.lock()) present.keep_block(place);
    }
    for (const auto& entry : memories_) present.keep_memory(entry.first);
    for (const auto& entry : flags_) present.keep_flag(entry.first);
    try {
      restore();
      function();
    } catch (...) {
      present.restore();
      throw;
    }
    present.restore();
  }

 private:
  struct Block {
    std::weak_ptr<Storage> place;
    Array copy;  ///< Its storage has the version that the block had.
    SavedMark mark;
  };

  static Array bytes_of(const std::shared_ptr<Storage>& block) {
    const Shape shape(static_cast<std::int64_t>(block->bytes()));
    return {{block->data(), DType::uint8, shape, row_major_strides(shape)}, block};
  }

  static Array copy_of(const std::shared_ptr<Storage>& block) {
    Array copy = cloned(bytes_of(block));
    copy.storage->copy_history(*block);
    return copy;
  }

  /// Versions are put back with the values, so the graphs that saved a block notice nothing.
  void restore() const {
    for (const Block& block : blocks_) {
      const std::shared_ptr<Storage> place = block.place.lock();
      if (place == nullptr) continue;
      place->begin_write(place->last_writer());
      copy_array(bytes_of(place), block.copy);
      place->copy_history(*block.copy.storage);
    }
    for (const auto& [state, memory] : memories_) state->array = memory;
    // Other threads may read a flag, so one that is right is not written.
    for (const auto& [parameter, flag] : flags_) {
      if (parameter->requires_grad != flag) parameter->requires_grad = flag;
    }
  }

  std::vector<Block> blocks_;
  std::vector<std::pair<Var, Array>> memories_;
  std::vector<std::pair<Var, bool>> flags_;
};

}  // namespace lockstep::detail
