#pragma once

#include <utility>

#include "lockstep/ops/broadcast.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Array reduced_array(Reduce kind, const Array& x, ReducedDims dims, DType dtype) {
  Array result = empty_array(dims.kept().result(x.shape), dtype, x.device());
  note_options(kind, result.shape);
  result.queue().reduce(kind, result, x);
  return relabelled(std::move(result), dims.result(x.shape));
}

LOCKSTEP_INLINE Var expanded(const Var& x, const Shape& shape, Sharding sharding) {
  View view = x.array();
  // Every dimension of size 1 gets stride 0, even one that stays 1. It may have been expanded to a
  // shard of one row, and `is_repeated_along` must give the same answer as for a larger shard.
  for (int d = 0; d < view.dims(); ++d) {
    if (view.shape[d] == 1) view.strides[d] = 0;
  }
  expand_view(view, shape);
  Var y = view_of(x, view, sharding);
  record("expand", y, {x}, {},
         [from = x.shape()](BackwardContext& b) { b.set(0, sum_to(b.grad(), from)); });
  return y;
}

LOCKSTEP_INLINE Var unreduced(const Var& result, ReducedDims dims, const Shape& shape) {
  const bool broadcasts = result.dims() == 0 || result.dims() == shape.dims();
  return broadcasts ? result : reshaped("reshape", result, dims.kept().result(shape));
}

LOCKSTEP_INLINE Var sum_as(const char* operation, const Var& x, ReducedDims dims, DType dtype) {
  const Sharding sharding = sum_sharding(operation, x, dims);
  Var y(reduced_array(Reduce::sum, x.array(), dims, dtype), sharding);
  record(operation, y, {x}, {}, [dims, from = x.shape()](BackwardContext& b) {
    b.set(0, expanded(unreduced(b.grad(), dims, from), from));
  });
  return y;
}

LOCKSTEP_INLINE Var sum(const Var& x, ReducedDims dims) {
  return sum_as("sum", x, dims, is_floating(x.dtype()) ? x.dtype() : DType::int64);
}

LOCKSTEP_INLINE Var sum(const Var& x, const Shape& dims, bool keepdim) {
  return sum(x, ReducedDims::listed_or_all("sum", x, dims, keepdim));
}

LOCKSTEP_INLINE Var sum_to(const Var& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const int lead = gradient.dims() - shape.dims();
  ReducedDims dims = ReducedDims::none();
  for (int d = 0; d < gradient.dims(); ++d) {
    if (d < lead || shape[d - lead] != gradient.shape()[d]) dims.add(d);
  }
  Var total = sum_as("sum", gradient, lead > 0 ? dims : dims.kept(), wide(gradient.dtype()));
  return total.shape() == shape ? total : reshaped("reshape", total, shape);
}

LOCKSTEP_INLINE Shape expanded_shape(const char* operation, const Var& x, const Shape& wanted) {
  Shape shape = wanted;
  const int lead = shape.dims() - x.dims();
  bool fits = lead >= 0;
  for (int d = 0; fits && d < x.dims(); ++d) {
    if (shape[lead + d] == -1) shape[lead + d] = x.shape()[d];
    fits = x.shape()[d] == 1 || x.shape()[d] == shape[lead + d];
  }
  if (!fits) {
    fail<ShapeError>(public_name(operation), ": ", x.shape(), " cannot become ", wanted,
                     "; only sizes of 1 can change, and new dimensions come first");
  }
  checked_numel(public_name(operation), shape);
  return shape;
}

LOCKSTEP_INLINE Var expand(const Var& x, const Shape& wanted) {
  const Shape shape = expanded_shape("expand", x, wanted);
  Sharding sharding = elementwise_sharding("expand", Linearity::sum, shape, {x});
  // A shared tensor that is expanded to the local batch size may be combined with sharded ones
  // later. `is_expanded` tells the sharding rules so.
  if (tracks_sharding() && sharding.is_shared()) {
    const int lead = shape.dims() - x.dims();
    for (int d = 0; d < shape.dims(); ++d) {
      if (wanted[d] == -1 || (d >= lead && x.shape()[d - lead] != 1)) continue;
      add_host_value(sharding, "expand", static_cast<double>(shape[d]));
      sharding.is_expanded = sharding.is_expanded || is_row_count(shape[d]);
    }
  }
  return expanded(x, shape, sharding);
}

LOCKSTEP_INLINE Var expand_as(const Var& x, const Var& other) {
  const Shape shape = expanded_shape("expand_as", x, other.shape());
  const Var sharded = other.sharding().kind == Sharding::shard ? other : Var();
  Sharding sharding = elementwise_sharding("expand_as", Linearity::product, shape, {x, sharded});
  if (sharding.is_shared() && kept_sharding(other).is_expanded) sharding.is_expanded = true;
  return expanded(x, shape, sharding);
}

}  // namespace lockstep::detail
