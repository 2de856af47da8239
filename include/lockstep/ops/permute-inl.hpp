#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/permute.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var permuted(const char* operation, const Var& x, const Shape& order) {
  Shape inverse = order;
  for (int d = 0; d < order.dims(); ++d) inverse[order[d]] = d;
  View view = x.array();
  permute_view(view, order);
  Sharding sharding = kept_sharding(x);
  if (sharding.kind == Sharding::shard) sharding.dim = static_cast<int>(inverse[sharding.dim]);
  Var y = view_of(x, view, sharding);
  record(operation, y, {x}, {},
         [inverse](BackwardContext& b) { b.set(0, permuted("permute", b.grad(), inverse)); });
  return y;
}

LOCKSTEP_INLINE Var permute(const Var& x, const Shape& dims) {
  Shape order = dims;
  for (std::int64_t& dim : order) dim = checked_dim("permute", dim, x.dims());
  const Shape all = identity_order(x.dims());
  if (!std::is_permutation(order.begin(), order.end(), all.begin(), all.end())) {
    fail<ShapeError>("permute: ", dims, " is not an order of the dimensions of ", x.shape(),
                     "; list each of the ", x.dims(), " once");
  }
  return permuted("permute", x, order);
}

LOCKSTEP_INLINE Var transpose(const Var& x, std::int64_t dim0, std::int64_t dim1) {
  const int dims = std::max(x.dims(), 1);
  Shape order = identity_order(x.dims());
  std::swap(order[checked_dim("transpose", dim0, dims)],
            order[checked_dim("transpose", dim1, dims)]);
  return permuted("transpose", x, order);
}

}  // namespace lockstep::detail
