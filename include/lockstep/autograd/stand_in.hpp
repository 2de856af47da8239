#pragma once

#include <memory>
#include <utility>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// Returns a tensor over `values`, which may be undefined, that operations treat as they treat `x`.
/// It does not keep the graph of `x` alive, and a write to it cannot change that graph.
inline Var stand_in(const Var& x, Array values) {
  Var copy(std::move(values));
  copy->sharding = x.sharding();
  copy->is_view = x->is_view;
  copy->origin = x->origin;
  copy->removed_dims = x->removed_dims;
  if (!x.requires_grad()) return copy;
  copy->requires_grad = true;
  if (x.leaf() != nullptr) {
    copy->node = x->node;
  } else {
    copy->node = std::make_shared<Node>();
    copy->node->operation = "recompute";
    copy->node->order.sequence_nr = next_sequence_nr();
  }
  return copy;
}

/// Returns a stand-in with its own copy of the values of `x`, which must be dense.
inline Var copied_stand_in(const Var& x) {
  if (!x.defined()) return {};
  return stand_in(x, converted(x.array(), x.array().strides, x.dtype()));
}

}  // namespace lockstep::detail
