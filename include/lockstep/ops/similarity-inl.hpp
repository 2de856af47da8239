#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/ops/map.hpp"
#include "lockstep/ops/similarity.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

inline Var unit_vectors(const Var& x, double p, const Shape& dims, double eps) {
  if (!(eps >= 0)) fail(public_name("normalize"), ": eps is ", eps, "; it must not be negative");
  return div(x, clamp(norm(x, p, dims, true), eps, {}));
}

LOCKSTEP_INLINE Var normalize(const Var& x, double p, const Shape& list, double eps) {
  const ReducedDims dims = ReducedDims::listed_or_all("normalize", x, list, true);
  const Sharding sharding = reduction_sharding("normalize", x, dims, false);
  const Composite composite("normalize");
  return with_sharding(cast(unit_vectors(widened(x), p, list, eps), x.dtype()), sharding);
}

LOCKSTEP_INLINE Var cosine_similarity(const Var& a, const Var& b, std::int64_t along, double eps) {
  const char* operation = "cosine_similarity";
  const Shape shape = broadcast_shape(operation, {a, b});
  const int dim = checked_dim(operation, along, std::max(shape.dims(), 1));
  const ReducedDims dims = ReducedDims::only(dim, false);
  const Sharding pairs = elementwise_sharding(operation, Linearity::none, shape, {a, b});
  const View products{nullptr, a.dtype(), shape, row_major_strides(shape)};
  const Sharding sharding = reduction_sharding(operation, {products, pairs}, dims, false);
  const Composite composite(operation);
  // Each side is broadcast only along `dim`, so that comparing all pairs takes each length once.
  const auto directions = [&](const Var& x) {
    Shape sizes = x.shape();
    while (sizes.dims() < shape.dims()) sizes.insert(0, 1);
    if (!sizes.empty()) sizes[dim] = shape[dim];
    return unit_vectors(sizes == x.shape() ? x : expanded(x, sizes), 2, dim, eps);
  };
  const Var left = directions(widened(a));
  return with_sharding(cast(sum(mul(left, directions(widened(b))), dims), a.dtype()), sharding);
}

}  // namespace lockstep::detail
