#pragma once

#include <utility>

#include "lockstep/autograd/plan.hpp"
#include "lockstep/autograd/primitives.hpp"

// How the engine adds up the terms of a result's gradient, and in which type.
namespace lockstep::detail {

/// Adds a contribution to `total`, the gradient so far of a result of this shape. The sum is taken
/// in `dtype`.
inline void add_contribution(Var& total, const Shape& shape, DType dtype, Contribution part) {
  Var term = std::move(part.value);
  if (term.dtype() != dtype) term = cast(term, dtype);
  if (total.defined() && total.dtype() != dtype) total = cast(total, dtype);
  // The terms of a leaf that moved between two uses are on different devices.
  if (total.defined() && term.device() != total.device()) term = transfer(term, total.device());
  const bool is_in_graph = total.requires_grad() || term.requires_grad();
  if (part.dim >= 0) {
    if (!total.defined()) total = Var(full_array(shape, 0, dtype, term.device()));
    if (!total.owns_memory_alone()) total = Var(cloned(total.array()));
    const Array place = narrowed(total.array(), part.dim, part.start, term.shape()[part.dim]);
    map_into<math::Add>(place, place, term.array());
  } else if (!total.defined()) {
    total = std::move(term);
  } else if (!is_in_graph && total.owns_memory_alone()) {
    map_into<math::Add>(total.array(), total.array(), term.array());
  } else {
    total = add_gradients(total, term);
  }
}

/// Notes the arrival of `part` at a result of reduced precision, and returns the type in which to
/// add it. That is the wide type, so that the gradient is rounded only once, unless the narrow one
/// gives the same: for the last of two terms, as in a residual block, and for slices that lie
/// apart.
inline DType type_for_sum(InputBuffer& buffer, DType narrow, const Contribution& part) {
  const bool is_first = !buffer.grad.defined();
  const bool is_last = ++buffer.arrived == buffer.contributions;
  const bool is_apart = part.dim >= 0 && part.dim == buffer.sliced_dim &&
                        part.start + part.value.shape()[part.dim] <= buffer.sliced_from;
  buffer.sliced_dim = is_first || is_apart ? part.dim : -1;
  buffer.sliced_from = part.start;
  if (is_first && is_last) return narrow;
  const bool are_narrow =
      part.value.dtype() == narrow && (is_first || buffer.grad.dtype() == narrow);
  return are_narrow && (is_first || is_last || is_apart) ? narrow : wide(narrow);
}

/// Adds a contribution to the gradient of `result`, which `buffer` holds.
inline void add_to(InputBuffer& buffer, const ResultInfo& result, Contribution part) {
  const DType dtype =
      is_reduced_precision(result.dtype) ? type_for_sum(buffer, result.dtype, part) : result.dtype;
  add_contribution(buffer.grad, result.shape, dtype, std::move(part));
}

/// Adds the term that was held back, if there is one.
inline void add_held(InputBuffer& buffer, const ResultInfo& result) {
  if (buffer.held.value.defined()) add_to(buffer, result, std::exchange(buffer.held, {}));
}

}  // namespace lockstep::detail
