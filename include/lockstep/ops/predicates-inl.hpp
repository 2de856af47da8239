#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/map.hpp"
#include "lockstep/ops/predicates.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var isnan(const Var& x) { return mapped<math::NotEqual>("isnan", x, x); }

LOCKSTEP_INLINE Var isinf(const Var& x) {
  if (!is_floating(x.dtype())) return mapped<math::NotEqual>("isinf", x, x);
  return mapped<math::Equal>("isinf", mapped<math::Abs>("isinf", x), INFINITY);
}

LOCKSTEP_INLINE Var isfinite(const Var& x) {
  if (!is_floating(x.dtype())) return mapped<math::Equal>("isfinite", x, x);
  return mapped<math::Less>("isfinite", mapped<math::Abs>("isfinite", x), INFINITY);
}

LOCKSTEP_INLINE Var nan_to_num(const Var& x, double nan, std::optional<double> posinf,
                               std::optional<double> neginf) {
  if (!is_floating(x.dtype())) return clone(x);
  const double limit = greatest_finite(x.dtype());
  Scalar numbers[] = {{}, nan, posinf.value_or(limit), neginf.value_or(-limit)};
  for (Scalar& number : numbers) number = number.saturated(x.dtype());
  Var y = run_map("nan_to_num", mapping_of<math::NanToNum>(Linearity::none),
                  {x, Var(), Var(), Var()}, numbers);
  record("nan_to_num", y, {x}, {x}, [limit](BackwardContext& b) {
    b.set(0, b.creates_graph()
                 ? where(isfinite(b.saved(0)), b.grad(), 0)
                 : mapped<math::ClampGrad>("nan_to_num", b.grad(), b.saved(0), -limit, limit));
  });
  return y;
}

LOCKSTEP_INLINE Var any_or_all(const Var& x, const Shape& list, bool keepdim, bool is_any) {
  const char* operation = is_any ? "any" : "all";
  const ReducedDims dims = ReducedDims::listed_or_all(operation, x, list, keepdim);
  Sharding sharding = reduction_sharding(operation, x, dims, false);
  if (sharding.kind == Sharding::mixed && x.sharding().kind == Sharding::shard) {
    sharding.cure = is_any ? "count over the whole batch, as in batch_sum(mask) > 0"
                           : "count over the whole batch, as in batch_sum(!mask) == 0";
  }
  Array result;
  if (x.numel() == 0) {
    result = full_array(dims.result(x.shape()), !is_any, DType::boolean, x.device());
  } else {
    const Composite composite(operation);
    const Var mask = x.dtype() == DType::boolean ? x : ne(x, 0);
    result = reduced_array(is_any ? Reduce::max : Reduce::min, mask.array(), dims, DType::boolean);
  }
  return observed(operation, Var(std::move(result), sharding), {x});
}

/// Tells which elements of `a` are close to those of `b`. An infinity is close only to itself.
inline Var close_elements(const Var& a, const Var& b, double rtol, double atol, bool equal_nan) {
  const DType real = is_floating(a.dtype()) ? wide(a.dtype()) : DType::float64;
  const Var x = cast(detach(a), real);
  const Var y = cast(detach(b), real);
  const Var allowed = minimum(add(mul(abs(y), rtol), atol), greatest_finite(real));
  const Var close = logical_or(eq(a, b), le(abs(sub(x, y)), allowed));
  return equal_nan ? logical_or(close, logical_and(isnan(x), isnan(y))) : close;
}

LOCKSTEP_INLINE bool allclose(const Var& a, const Var& b, double rtol, double atol,
                              bool equal_nan) {
  if (!(rtol >= 0 && atol >= 0)) {
    fail("allclose: rtol is ", rtol, " and atol is ", atol, "; neither may be negative");
  }
  const Shape shape = broadcast_shape("allclose", {a, b});
  const Sharding sharding = elementwise_sharding("allclose", Linearity::none, shape, {a, b});
  refuse_mixed("allclose", sharding);
  const Composite composite("allclose");
  bool is_close = false;
  read_values(any_or_all(close_elements(a, b, rtol, atol, equal_nan), {}, false, false).array(),
              &is_close);
  if (sharding.kind != Sharding::shard || !needs_collective(sharding)) return is_close;
  return std::ranges::max(all_gather_numbers("allclose", is_close ? 0 : 1)) == 0;
}

}  // namespace lockstep::detail
