#pragma once

#include <utility>

#include "lockstep/ops/advanced_indexing.hpp"
#include "lockstep/ops/subscript.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var read_subscript(const Var& x, Indices indices) {
  const Subscript subscript = basic_subscript("index", x, indices);
  if (subscript.tensors.empty()) {
    const bool is_all = subscript.view.identity() == x.identity();
    Var view = is_all ? with_sharding(x, kept_sharding(x)) : subscript.view;
    view->origin = Origin::subscript;
    return view;
  }
  const Selection selection("index", subscript);
  const Sharding sharding = selection_sharding("index", selection.spec(), selection.lookup());
  const Shape& shape = selection.lookup().shape;
  note_row_count(sharding, shape);
  const Composite composite("index");
  Var y = gathered("index", selection.merged(selection.moved()), selection.dim(),
                   selection.positions(), shape == selection.flat_shape() ? sharding : Sharding{});
  if (y.shape() != shape) {
    y = reshaped("index", y, shape, sharding);
    y.set_view_of({});
  }
  y->origin = Origin::lookup;
  return y;
}

/// As in PyTorch, a value may have more dimensions than its place, if the extra ones have size 1.
inline Var without_leading_ones(Var value, int dims) {
  while (value.defined() && value.dims() > dims && value.shape()[0] == 1)
    value = select(value, 0, 0);
  return value;
}

inline void write_view(const char* operation, const Var& view, Term value, bool accumulates) {
  value.tensor = without_leading_ones(value.tensor, view.dims());
  if (!accumulates) return assign_in_place(operation, view, value);
  if (value.tensor.defined())
    value.tensor = placed_beside(operation, view, "the value", value.tensor);
  check_fits(operation, value.number, view.dtype());
  update_in_place(operation,
                  view.dtype() == DType::boolean ? math::Functions::index_of<math::Maximum>()
                                                 : math::Functions::index_of<math::Add>(),
                  Linearity::sum, view, value);
}

inline void check_value_fits(const char* operation, const Var& value, const Shape& shape) {
  if (broadcast_shapes(operation, shape, value.shape()) == shape) return;
  fail<ShapeError>(operation, ": a value of shape ", value.shape(), " does not fit a selection of ",
                   "shape ", shape, "; it must broadcast to that shape");
}

/// Writes the same `value` at every true element of a mask. That needs neither their number nor
/// their order, so it does not wait for the device, and the rows may lie along any dimension.
inline void write_where(const char* operation, const Var& view, const IndexTensor& index,
                        const Var& value) {
  Var mask = index.tensor;
  while (mask.dims() < view.dims() - index.dim) mask = unsqueeze(mask, -1);
  check_value_fits(operation, value, view.shape());
  const Sharding sharding =
      elementwise_sharding(operation, Linearity::none, view.shape(), {mask, value, view});
  Var chosen;
  {
    const Composite composite(operation);
    chosen = where(mask, value, view);
  }
  assign_in_place(operation, view, with_sharding(std::move(chosen), sharding));
}

inline void write_selection(const char* operation, const Subscript& subscript, Var value,
                            bool accumulates) {
  const Var& view = subscript.view;
  const Selection selection(operation, subscript);
  const Shape& shape = selection.lookup().shape;
  value = without_leading_ones(value, shape.dims());
  check_value_fits(operation, value, shape);
  const Sharding placed =
      placed_sharding(operation, selection.spec(), selection.lookup(), value, accumulates);
  const bool is_in_graph = check_write_in_graph(operation, view, value);
  const Sharding after = begin_partial_write(operation, view, placed, accumulates);
  {
    const Composite composite(operation);
    const Scoped recording(modes().record_graph, is_in_graph);
    const bool is_one_mask = subscript.tensors.size() == 1 && subscript.tensors.front().is_mask();
    const Put put{operation, selection.dim(), accumulates, !is_one_mask};
    if (value.shape() != shape) value = expanded(value, shape);
    if (shape != selection.flat_shape()) value = reshaped(operation, value, selection.flat_shape());
    const Var moved = selection.moved();
    const Var merged = selection.merged(moved);
    put_in_place(put, merged, selection.positions(), value, is_in_graph);
    if (merged.array().storage != moved.array().storage) {
      assign_in_place(operation, moved, reshaped(operation, merged, moved.shape()));
    }
  }
  set_written_sharding(operation, view, after);
}

LOCKSTEP_INLINE void write_subscript(const char* operation, const Var& x, Indices indices,
                                     const Term& value, bool accumulates) {
  const Subscript subscript = basic_subscript(operation, x, indices);
  const Var& view = subscript.view;
  if (subscript.tensors.empty()) return write_view(operation, view, value, accumulates);
  const Var values = value.tensor.defined()
                         ? placed_beside(operation, view, "the value", value.tensor)
                         : full(operation, {}, value.number, view.dtype(), view.device());
  const IndexTensor& first = subscript.tensors.front();
  if (subscript.tensors.size() == 1 && first.is_mask() && !accumulates &&
      values.dims() <= view.dims() - first.dim - first.spanned()) {
    return write_where(operation, view, first, values);
  }
  write_selection(operation, subscript, values, accumulates);
}

LOCKSTEP_INLINE bool is_assigned_in_place(const Var& x) {
  if (!x.defined()) return false;
  refuse_temporary_lookup(x);
  return x->is_view;
}

}  // namespace lockstep::detail
