#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/ops/broadcast.hpp"

// How a write in place enters the graph. It gives the base of the written view a new node, whose
// inputs are the base's old node and the value. The views are not known to the writer, so each gets
// a new node from its base when it is next used. Both derivatives find a view's elements in a
// gradient by laying that gradient out in memory as the base is.
namespace lockstep::detail {

/// Where the elements of a view lie among those of its base.
struct Region {
  Shape base_shape;
  Shape base_strides;
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;

  /// Returns uninitialised memory that is laid out as the base is, with any gaps that it has.
  Array allocate(DType dtype, Device device) const {
    const std::size_t bytes = extent_bytes({nullptr, dtype, base_shape, base_strides});
    Array array = empty_array(Shape(bytes / size_of(dtype)), dtype, device);
    array.shape = base_shape;
    array.strides = base_strides;
    return array;
  }
  /// Returns the view's elements in an array that has the base's layout.
  Array within(Array array) const {
    advance_view(array, offset);
    array.shape = shape;
    array.strides = strides;
    return array;
  }
};

inline Region region_of(const Var& view) {
  const Array& part = view.array();
  const Array& base = view->base != nullptr ? view->base->array : part;
  const std::int64_t bytes = part.numel() > 0 ? part.as<std::byte>() - base.as<std::byte>() : 0;
  return {base.shape, base.strides, part.shape, part.strides,
          bytes / static_cast<std::int64_t>(size_of(part.dtype))};
}

/// Returns a copy of `x` that has the base's layout.
inline Var copied_like_base(const Var& x, const Region& region) {
  Var y(region.allocate(x.dtype(), x.device()));
  y.array().queue().copy(y.array(), x.array());
  record("view", y, {x}, {}, &pass_gradient_on);
  return y;
}

inline Var padded_to_base(const Var& x, Region region);

/// The derivative of a view, for a node whose one input is the base.
struct ViewDerivative {
  void operator()(BackwardContext& b) const { b.set(0, padded_to_base(b.grad(), region)); }
  Region region;
};

/// Returns a copy of the region of `x`, which has the base's shape.
inline Var read_region(const Var& x, const Region& region) {
  const Var base = has_strides(x.array(), region.base_strides) ? x : copied_like_base(x, region);
  Var y(cloned(region.within(base.array())));
  record("view", y, {base}, {}, ViewDerivative{region});
  return y;
}

/// Places `x` in zeros of the base's shape. Where the view repeats an element, `x` is summed.
inline Var padded_to_base(const Var& x, Region region) {
  for (int d = 0; d < region.shape.dims(); ++d) {
    if (region.strides[d] == 0 && x.numel() > 0) region.shape[d] = 1;
  }
  const Var terms = sum_to(x, region.shape);
  Var y(region.allocate(terms.dtype(), terms.device()));
  y.array().queue().fill(y.array(), 0);
  y.array().queue().copy(region.within(y.array()), terms.array());
  record("view", y, {terms}, {},
         [region](BackwardContext& b) { b.set(0, read_region(b.grad(), region)); });
  return y;
}

/// Returns `x` with zeros in the region. It works in the memory of `x` if nothing else uses that,
/// so the backward pass of many small writes to one tensor does not copy it for each.
inline Var cleared_region(Var x, const Region& region) {
  if (!x.owns_memory_alone() || !has_strides(x.array(), region.base_strides)) {
    x = copied_like_base(x, region);
  }
  Var y(recycled(x));
  y.array().queue().fill(region.within(y.array()), 0);
  record("view", y, {x}, {},
         [region](BackwardContext& b) { b.set(0, cleared_region(b.take_grad(), region)); });
  return y;
}

/// This records a node under `NoGrad` too, since the write that it follows was in the graph.
inline void renew_view(const Var& view) {
  const Var base = view.root();
  view->graph_writes = base->graph_writes;
  view->node = nullptr;
  view->requires_grad = false;
  if (!base->requires_grad) return;
  const Scoped<const char*> name(context().composite, nullptr);
  attach_node("view", {&view, 1}, {base}, {}, derivative_from(ViewDerivative{region_of(view)}),
              nullptr);
}

/// Gives a tensor that has no base another place in the graph, and has its views follow.
inline void set_history(const Var& base, Edge edge) {
  base->requires_grad = edge.node != nullptr;
  base->node = std::move(edge.node);
  base->output = edge.output;
  base->renew_view = &renew_view;
  ++base->graph_writes;
}

}  // namespace lockstep::detail
