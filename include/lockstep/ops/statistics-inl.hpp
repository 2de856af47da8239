#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "lockstep/ops/map.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var mean(const Var& x, ReducedDims dims) {
  const Sharding sharding = reduction_sharding("mean", x, dims, true);
  Array total = reduced_array(Reduce::sum, x.array(), dims, wide(x.dtype()));
  map_into<math::Div>(total, total, Scalar(dims.count(x.shape())));
  Var y(total.dtype == x.dtype() ? std::move(total) : converted(total, total.strides, x.dtype()),
        sharding);
  record("mean", y, {x}, {}, [dims, from = x.shape()](BackwardContext& b) {
    b.set(0, expanded(unreduced(div(b.grad(), dims.count(from)), dims, from), from));
  });
  return y;
}

LOCKSTEP_INLINE Var mean(const Var& x, const Shape& dims, bool keepdim) {
  return mean(x, ReducedDims::listed_or_all("mean", x, dims, keepdim));
}

/// Takes the `p`th root. Its gradient at 0 is 0, as in PyTorch, where the formula would give NaN.
inline Var root(const Var& x, double p) {
  Var y = p == 2 ? mapped<math::Sqrt>("sqrt", x) : mapped<math::Pow>("pow", x, 1 / p);
  record("pow", y, {x}, {x, y}, [p](BackwardContext& b) {
    const Var input = b.saved(0);
    b.set(0, mul(b.grad(), div(b.saved(1), mul(where(eq(input, 0), 1, input), p))));
  });
  return y;
}

/// Casts the result of a composite operation back from the wide type, and sets its sharding.
inline Var finish_composite(Var y, DType dtype, Sharding sharding) {
  if (y.dtype() != dtype) y = cast(y, dtype);
  return with_sharding(std::move(y), sharding);
}

LOCKSTEP_INLINE Var variance(const char* operation, const Var& x, const Shape& list,
                             double correction, bool keepdim, bool takes_root) {
  const ReducedDims dims = ReducedDims::listed_or_all(operation, x, list, keepdim);
  const Sharding sharding = reduction_sharding(operation, x, dims, false);
  const Composite composite(operation);
  const Var values = widened(x);
  const double degrees_of_freedom =
      std::max(static_cast<double>(dims.count(x.shape())) - correction, 0.0);
  Var y = div(sum(square(sub(values, mean(values, dims.kept()))), dims), degrees_of_freedom);
  return finish_composite(takes_root ? root(y, 2) : std::move(y), x.dtype(), sharding);
}

inline Var norm_of(const Var& x, double p, ReducedDims dims) {
  if (p == 2) return root(sum(square(x), dims), 2);
  if (p == 1) return sum(abs(x), dims);
  if (p == 0) return sum(cast(ne(x, 0), x.dtype()), dims);
  if (std::isinf(p)) return extreme("norm", abs(x), dims, p > 0);
  if (p >= 1 || p < 0) return root(sum(pow(abs(x), p), dims), p);
  return root(sum(root(abs(x), 1 / p), dims), p);
}

LOCKSTEP_INLINE Var norm(const Var& x, double p, const Shape& list, bool keepdim) {
  const ReducedDims dims = ReducedDims::listed_or_all("norm", x, list, keepdim);
  const Sharding sharding = reduction_sharding("norm", x, dims, false);
  const Composite composite("norm");
  return finish_composite(norm_of(widened(x), p, dims), x.dtype(), sharding);
}

LOCKSTEP_INLINE Var logsumexp(const Var& x, const Shape& list, bool keepdim) {
  const ReducedDims dims = ReducedDims::listed_or_all("logsumexp", x, list, keepdim);
  const Sharding sharding = reduction_sharding("logsumexp", x, dims, false);
  const Composite composite("logsumexp");
  const Var values = widened(x);
  if (x.numel() == 0) return finish_composite(log(sum(values, dims)), x.dtype(), sharding);
  // Subtracting the maximum keeps `exp` from overflowing. The result does not depend on this shift,
  // so the shift needs no gradient. An infinite maximum is not subtracted, as that gives NaN.
  const Var peak = extreme("logsumexp", detach(values), dims.kept(), true);
  const Var shift = where(eq(abs(peak), INFINITY), 0, peak);
  const Var rest = log(sum(exp(sub(values, shift)), dims));
  return finish_composite(add(rest, reshaped("logsumexp", shift, rest.shape())), x.dtype(),
                          sharding);
}

}  // namespace lockstep::detail
