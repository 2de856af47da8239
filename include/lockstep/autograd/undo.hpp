#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

// A forward pass may change state, as batch norm does with its running statistics. If the optimizer
// skips the step, that change must go too. So the operation leaves an `Undo` in its node, backward
// hands it on to the gradients, and the optimizer finds it there.
namespace lockstep::detail {

struct Undo {
  /// Identifies the state that changed, and has nothing to do with a pass's targets. If it has
  /// expired, `run` does nothing.
  std::weak_ptr<const void> target;
  std::uint64_t sequence_nr;  ///< An earlier change has a lower number.
  std::function<void()> run;  ///< Gives the state its values from before the change.
};

/// Holds one `Undo` for each target: the earliest, which undoes the later changes too. So the list
/// stays short however many backward passes add to a gradient.
using UndoList = std::vector<std::shared_ptr<const Undo>>;

/// Reduces any list of undos to that form.
void keep_earliest(UndoList& undos);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/autograd/undo-inl.hpp"
#endif
