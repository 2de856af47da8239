#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "lockstep/ops/extrema.hpp"

namespace lockstep::detail {

inline void check_has_extreme(const char* operation, const Var& x, ReducedDims dims) {
  if (dims.count(x.shape()) > 0) return;
  fail<ShapeError>(public_name(operation), ": there are no elements to choose from in ", x.shape(),
                   "; reduce over dimensions that are not empty");
}

LOCKSTEP_INLINE Var extreme(const char* operation, const Var& x, ReducedDims dims,
                            bool is_greatest) {
  check_has_extreme(operation, x, dims);
  const Sharding sharding = reduction_sharding(operation, x, dims, false);
  Var y(reduced_array(is_greatest ? Reduce::max : Reduce::min, x.array(), dims, x.dtype()),
        sharding);
  record(operation, y, {x}, {x, y}, [dims](BackwardContext& b) {
    const Var input = b.saved(0);
    // If the input holds a NaN, that is the result. It equals nothing, so `ne` finds it.
    const Var is_winner =
        logical_or(eq(input, unreduced(b.saved(1), dims, input.shape())), ne(input, input));
    // A 16-bit real cannot count the ties, so their share is found in float.
    const Var winners = cast(sum(is_winner, dims.kept()), wide(input.dtype()));
    const Var share = div(widened(unreduced(b.grad(), dims, input.shape())), winners);
    b.set(0, where(is_winner, cast(share, input.dtype()), 0));
  });
  return y;
}

LOCKSTEP_INLINE Var extreme(const char* operation, const Var& x, const Shape& dims, bool keepdim,
                            bool is_greatest) {
  return extreme(operation, x, ReducedDims::listed_or_all(operation, x, dims, keepdim),
                 is_greatest);
}

/// Returns the positions of the `k` greatest or least elements along `dim`. A scalar counts as a
/// vector of one element.
inline Array best_positions(const Var& x, int dim, std::int64_t k, bool is_greatest,
                            bool nan_wins) {
  const Array values = x.dims() > 0 ? x.array() : relabelled(x.array(), {1});
  Shape shape = values.shape;
  shape[dim] = k;
  Array positions = empty_array(shape, DType::int64, x.device());
  positions.queue().top_indices(positions, values, dim, is_greatest, nan_wins);
  note_options(dim, is_greatest, nan_wins);
  note_kernel("topk", positions, values);
  return positions;
}

LOCKSTEP_INLINE Extrema extreme_along(const char* operation, const Var& x, std::int64_t along,
                                      bool keepdim, bool is_greatest, bool wants_values) {
  const int dim = checked_dim(public_name(operation), along, std::max(x.dims(), 1));
  const ReducedDims dims = ReducedDims::only(dim, keepdim);
  check_has_extreme(operation, x, dims);
  const Sharding sharding = reduction_sharding(operation, x, dims, false);
  const Composite composite(operation);
  const Array positions = best_positions(x, dim, 1, is_greatest, true);
  const Shape shape = dims.result(x.shape());
  Extrema extrema{{}, Var(relabelled(positions, shape), sharding)};
  if (wants_values) {
    const Var values = gathered(operation, x.dims() > 0 ? x : flatten(x), dim, Var(positions));
    extrema.values = reshaped(operation, values, shape, sharding);
    extrema.values.set_view_of({});
  }
  return extrema;
}

LOCKSTEP_INLINE Var position_of_extreme(const char* operation, const Var& x,
                                        std::optional<std::int64_t> dim, bool keepdim,
                                        bool is_greatest) {
  if (dim) return extreme_along(operation, x, *dim, keepdim, is_greatest, false).indices;
  const ReducedDims dims = ReducedDims::all(keepdim);
  check_has_extreme(operation, x, dims);
  note_read(x);
  const Var flat(reshaped_array(x.array(), x.numel()));
  return Var(relabelled(best_positions(flat, 0, 1, is_greatest, true), dims.result(x.shape())),
             reduction_sharding(operation, x, dims, false));
}

LOCKSTEP_INLINE Var argmax(const Var& x, std::optional<std::int64_t> dim, bool keepdim) {
  return position_of_extreme("argmax", x, dim, keepdim, true);
}

LOCKSTEP_INLINE Extrema topk(const Var& x, std::int64_t k, std::int64_t along, bool largest) {
  const int dim = checked_dim("topk", along, x.dims());
  if (k < 0 || k > x.shape()[dim]) {
    fail<ShapeError>("topk: k is ", k, " for dimension ", dim, " of ", x.shape(),
                     "; choose one from 0 to ", x.shape()[dim], note_on_shard(x, dim));
  }
  const Sharding sharding = sharding_along("topk", x, dim, false);
  const Var indices(best_positions(x, dim, k, largest, false), sharding);
  return {gathered("topk", x, dim, indices, sharding), indices};
}

LOCKSTEP_INLINE Extrema sort(const char* operation, const Var& x, std::int64_t along,
                             bool descending, bool wants_values) {
  const int dim = checked_dim(operation, along, std::max(x.dims(), 1));
  const Sharding sharding = sharding_along(operation, x, dim, false);
  const std::int64_t size = x.dims() > 0 ? x.shape()[dim] : 1;
  const Var indices(relabelled(best_positions(x, dim, size, descending, false), x.shape()),
                    sharding);
  if (!wants_values) return {{}, observed(operation, indices, {x})};
  return {x.dims() > 0 ? gathered(operation, x, dim, indices, sharding) : clone(x), indices};
}

}  // namespace lockstep::detail
