#pragma once

#include <memory>
#include <utility>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// Lets a value that the node of `result` has saved be overwritten before backward, which is
/// otherwise an error. The value is copied when a write comes, or now if writes cannot be seen. A
/// fused operation asks for this where its composed form does not save that value, so that the same
/// programs work with both.
inline void copy_saved_on_write(const Var& result, int index) {
  struct Saved final : CopyOnWrite, SavedSource {
    explicit Saved(Array saved) : array(std::move(saved)) {}
    void copy() override {
      array = cloned(array);
      mark = SavedMark(array.storage, context().replay != nullptr);
    }
    Array values(bool /*keeps_graph*/) override { return array; }

    Array array;
    SavedMark mark;
  };

  if (result->node == nullptr) return;
  SavedVariable& saved = result->node->saved[index];
  if (!saved.array.defined()) return;
  const auto kept = std::make_shared<Saved>(std::exchange(saved.array, Array{}));
  kept->mark = std::move(saved.mark);
  saved.source = kept;
  if (kept->array.storage->is_exposed()) return kept->copy();
  kept->array.storage->copy_before_write(kept);
}

}  // namespace lockstep::detail
