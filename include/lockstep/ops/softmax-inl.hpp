#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/ops/map.hpp"
#include "lockstep/ops/softmax.hpp"

namespace lockstep::detail {

/// Runs in the input's own memory order, so that no layout needs a transposed copy.
inline Array softmax_array(const Array& x, int dim, bool is_log) {
  const Array input = with_strides(x, strides_for_result(x));
  Array result = empty_array(x.shape, input.strides, x.dtype, x.device());
  if (x.numel() == 0) return result;
  const std::int64_t size = x.dims() > 0 ? x.shape[dim] : 1;
  const std::int64_t inner = x.dims() > 0 ? input.strides[dim] : 1;
  const Shape blocks{x.numel() / (size * inner), size, inner};
  result.queue().softmax(relabelled(result, blocks), relabelled(input, blocks), is_log);
  return result;
}

inline Var normalized_exponentials(const char* operation, const Var& x, std::int64_t along,
                                   bool is_log) {
  const int dim = checked_dim(public_name(operation), along, std::max(x.dims(), 1));
  const Sharding sharding = sharding_along(operation, x, dim, false);
  Var y(softmax_array(x.array(), dim, is_log), sharding);
  record(operation, y, {x}, {y}, [dims = ReducedDims::only(dim, true), is_log](BackwardContext& b) {
    const Var gradient = widened(b.grad());
    const Var result = widened(b.saved(0));
    b.set(0, is_log ? sub(gradient, mul(exp(result), sum(gradient, dims)))
                    : mul(result, sub(gradient, sum(mul(gradient, result), dims))));
  });
  return y;
}

LOCKSTEP_INLINE Var softmax(const Var& x, std::int64_t dim) {
  return normalized_exponentials("softmax", x, dim, false);
}

LOCKSTEP_INLINE Var log_softmax(const Var& x, std::int64_t dim) {
  return normalized_exponentials("log_softmax", x, dim, true);
}

}  // namespace lockstep::detail
