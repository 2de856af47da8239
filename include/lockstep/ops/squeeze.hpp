#pragma once

#include <cstdint>

#include "lockstep/ops/collectives.hpp"

namespace lockstep {
namespace detail {

/// A sharded dimension is judged by its size in the whole batch, so that the result does not depend
/// on the split. If that size is 1, every replica gathers the row and then drops the dimension.
inline Var squeeze(const Var& x, ReducedDims dims) {
  const Sharding sharding = kept_sharding(x);
  const int sharded_dim = sharding.kind == Sharding::shard ? sharding.dim : -1;
  if (sharded_dim >= 0 && dims.has(sharded_dim) &&
      row_span("squeeze", sharding, x.shape()[sharded_dim]).whole == 1) {
    // A replica that is alone keeps a view, where `all_gather` would copy.
    return squeeze(
        needs_collective(sharding) ? all_gather(x) : with_sharding(x, {.is_whole_batch = true}),
        dims);
  }
  View view = x.array();
  int place = sharding.dim;
  for (int d = x.dims() - 1; d >= 0; --d) {
    if (!dims.has(d) || d == sharded_dim || view.shape[d] != 1) continue;
    view.shape.erase(d);
    view.strides.erase(d);
    if (d < sharded_dim) --place;
  }
  return record_reshape("squeeze", view_of(x, view, sharding.moved_to(place)), x);
}

inline Var squeeze(const Var& x, const Shape& dims) {
  return squeeze(x, ReducedDims("squeeze", x, dims, false));
}

}  // namespace detail

/// Removes every dimension of size 1. A shard of one row keeps its batch dimension, unless the
/// whole batch is that row. The result is a view.
template <class T>
Tensor<T> squeeze(const Tensor<T>& x) {
  return detail::typed<T>(detail::squeeze(detail::var(x), detail::ReducedDims::all()));
}

/// Removes those of `dims` that have size 1. Rows are judged by their number in the whole batch
/// here too.
template <class T>
Tensor<T> squeeze(const Tensor<T>& x, const Shape& dims) {
  return detail::typed<T>(detail::squeeze(detail::var(x), dims));
}

}  // namespace lockstep
