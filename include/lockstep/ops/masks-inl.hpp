#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/broadcast.hpp"
#include "lockstep/ops/indexing.hpp"
#include "lockstep/ops/masks.hpp"

namespace lockstep::detail {

inline Array true_coordinates(const Array& mask) {
  const Array dense = as_row_major(mask);
  std::int64_t count = 0;
  read_values(reduced_array(Reduce::sum, dense, ReducedDims::all(), DType::int64), &count);
  Array coordinates = empty_array({count, mask.dims()}, DType::int64, mask.device());
  if (coordinates.numel() > 0) coordinates.queue().nonzero(coordinates, dense);
  return coordinates;
}

LOCKSTEP_INLINE Array true_positions(const Array& mask) {
  const Array column = true_coordinates(reshaped_array(mask, mask.numel()));
  note_kernel("nonzero", column, mask);
  return relabelled(column, column.numel());
}

/// Returns the sharding of a list of the true elements of a mask. The replicas' lists join up to
/// one device's only if the rows are the mask's first dimension, and in one stretch.
inline Sharding listed_sharding(const char* operation, const Sharding& mask) {
  if (mask.kind != Sharding::shard) return mask;
  if (mask.dim == 0 && mask.stretches == 1) return {.kind = Sharding::shard, .is_regular = false};
  return mask.mixed_by(operation,
                       "transpose the rows to the mask's first dimension, chunk rows that cat has "
                       "joined, or keep the shape with where or masked_fill");
}

LOCKSTEP_INLINE Sharding masked_sharding(const char* operation, const Var& x, const Var& mask,
                                         int dim) {
  const Sharding own = kept_sharding(x);
  const bool covers_rows =
      own.kind == Sharding::shard && own.dim >= dim && own.dim < dim + mask.dims();
  if (!covers_rows && kept_sharding(mask).kind != Sharding::shard) return own;
  const View aligned = with_trailing_ones(mask.array(), x.dims() - dim);
  const Sharding rows =
      elementwise_sharding(operation, Linearity::none, x.shape(), {x, {aligned, mask.sharding()}});
  const Sharding listed = listed_sharding(operation, rows.moved_to(rows.dim - dim));
  refuse_split_dependent(operation, {mask.array(), listed});
  return rows;
}

LOCKSTEP_INLINE Var nonzero(const Var& x) {
  const Sharding own = rowwise_sharding("nonzero", x, false);
  const Sharding sharding = listed_sharding("nonzero", own);
  const std::int64_t offset =
      sharding.kind == Sharding::shard ? row_span("nonzero", own, x.shape()[0]).offset : 0;
  const Composite composite("nonzero");
  const Array coordinates = true_coordinates((x.dtype() == DType::boolean ? x : ne(x, 0)).array());
  if (offset != 0) {
    const Array rows = narrowed(coordinates, 1, 0, 1);
    map_into<math::Add>(rows, rows, Scalar(offset));
  }
  return observed("nonzero", Var(coordinates, sharding), {x});
}

LOCKSTEP_INLINE Var masked_select(const Var& x, const Var& mask) {
  const char* operation = "masked_select";
  check_same_device(operation, {{"input", x}, {"mask", mask}});
  const Shape shape = broadcast_shapes(operation, x.shape(), mask.shape());
  const Sharding sharding = listed_sharding(
      operation, elementwise_sharding(operation, Linearity::quotient, shape, {x, mask}));
  const Composite composite(operation);
  const Var positions(true_positions(expanded(mask, shape).array()));
  const Var flat = reshaped(operation, x.shape() == shape ? x : expanded(x, shape), shape.numel());
  return gathered(operation, flat, 0, positions, sharding);
}

}  // namespace lockstep::detail
