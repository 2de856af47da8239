#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "lockstep/ops/map.hpp"
#include "lockstep/ops/rescaling.hpp"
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

/// Takes the `p`th root. Its gradient is 0 at 0, as in PyTorch, and where it flattens out at
/// infinity. The formula would give NaN at both.
inline Var root(const Var& x, double p) {
  Var y = p == 2 ? mapped<math::Sqrt>("sqrt", x) : mapped<math::Pow>("pow", x, 1 / p);
  record("pow", y, {x}, {x, y}, [p](BackwardContext& b) {
    const Var input = b.saved(0);
    const Var result = p > 1 ? where(eq(input, INFINITY), 0, b.saved(1)) : b.saved(1);
    b.set(0, mul(b.grad(), div(result, mul(where(eq(input, 0), 1, input), p))));
  });
  return y;
}

/// Casts the result of a composite operation back from the wide type, and sets its sharding.
inline Var finish_composite(Var y, DType dtype, Sharding sharding) {
  if (y.dtype() != dtype) y = cast(y, dtype);
  return with_sharding(std::move(y), sharding);
}

/// Returns the unit for a variance of values that lie within `width`. Its square multiplies the
/// gradient, so it is just large enough for a sum of squares whose mean is finite, and is 1 where
/// that mean is sure to overflow.
inline Var variance_unit(const Var& width) {
  const double limit = greatest_finite(width.dtype());
  const Var is_near = logical_and(gt(width, std::pow(limit, 0.3)), lt(width, std::pow(limit, 0.7)));
  return where(is_near, 0x1p20, full_like(width, 1));
}

LOCKSTEP_INLINE Var variance(const char* operation, const Var& x, const Shape& list,
                             double correction, bool keepdim, bool takes_root) {
  const ReducedDims dims = ReducedDims::listed_or_all(operation, x, list, keepdim);
  const Sharding sharding = reduction_sharding(operation, x, dims, false);
  const Composite composite(operation);
  const Var values = widened(x);
  const double degrees_of_freedom =
      std::max(static_cast<double>(dims.count(x.shape())) - correction, 0.0);
  const Bounds bounds(values, dims);
  const Var unit = takes_root ? unit_for(bounds.width(), 2) : variance_unit(bounds.width());
  const Var moved = rescaled(values, bounds.origin(), unit);
  const Var y = div(sum(square(sub(moved, mean(moved, dims.kept()))), dims), degrees_of_freedom);
  const Var factor = reshaped(operation, unit, y.shape());
  return finish_composite(takes_root ? mul(root(y, 2), factor) : mul(y, square(factor)), x.dtype(),
                          sharding);
}

inline Var norm_of(const Var& x, double p, ReducedDims dims) {
  if (p == 1) return sum(abs(x), dims);
  if (p == 0) return sum(cast(ne(x, 0), x.dtype()), dims);
  if (std::isinf(p)) return extreme("norm", abs(x), dims, p > 0);
  if (p > 0 && p < 1) return root(sum(root(abs(x), 1 / p), dims), p);
  // The greatest magnitude has the greatest power, or the least one if `p` is negative.
  const Bounds bounds(p > 0 ? x : abs(detach(x)), dims);
  const Var size = p > 0 ? maximum(bounds.high, neg(bounds.low)) : bounds.low;
  const Var unit = unit_for(size, std::max(std::fabs(p), 1.0));
  const Var values = rescaled(x, 0, unit);
  const Var y = root(sum(p == 2 ? square(values) : pow(abs(values), p), dims), p);
  return mul(y, reshaped("norm", unit, y.shape()));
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
  // so the shift needs no gradient. It is kept finite, as subtracting an infinity gives NaN.
  const Var peak = extreme("logsumexp", detach(values), dims.kept(), true);
  const double limit = greatest_finite(values.dtype());
  const Var total = sum(exp(sub(values, clamp(peak, -limit, limit))), dims);
  // The total is 0 only if all elements are minus infinity. The peak is then the result, and a
  // total of 1 gives those elements a gradient of 0.
  const Var rest = log(where(eq(total, 0), 1, total));
  return finish_composite(add(rest, reshaped("logsumexp", peak, rest.shape())), x.dtype(),
                          sharding);
}

}  // namespace lockstep::detail
