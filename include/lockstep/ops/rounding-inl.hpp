#pragma once

#include <cmath>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/map.hpp"
#include "lockstep/ops/rounding.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::detail {

template <class F>
Var rounded_by(const char* operation, const Var& x) {
  if (!is_floating(x.dtype())) return clone(x);
  Var y = mapped<F>(operation, x);
  record(operation, y, {x}, {}, [](BackwardContext& b) { b.set(0, full_like(b.grad(), 0)); });
  return y;
}

LOCKSTEP_INLINE Var floor(const Var& x) { return rounded_by<math::Floor>("floor", x); }
LOCKSTEP_INLINE Var ceil(const Var& x) { return rounded_by<math::Ceil>("ceil", x); }

LOCKSTEP_INLINE Var round(const Var& x, int decimals) {
  if (decimals == 0) return rounded_by<math::Round>("round", x);
  if (!is_floating(x.dtype())) {
    fail("round: decimals is ", decimals, " for a tensor of ", x.dtype(),
         "; leave it out, or convert with cast<double>(x)");
  }
  Sharding sharding = rowwise_sharding("round", x, false);
  add_host_value(sharding, "round", decimals);
  const Composite composite("round");
  // A positive power of ten is exact, and its reciprocal is not.
  const double power = std::pow(10.0, std::fabs(decimals));
  const Var whole = round(decimals > 0 ? mul(widened(x), power) : div(widened(x), power), 0);
  return with_sharding(cast(decimals > 0 ? div(whole, power) : mul(whole, power), x.dtype()),
                       sharding);
}

template <class F>
Var divided_by(const char* operation, const Term& a, const Term& b) {
  const DType dtype = (a.tensor.defined() ? a : b).tensor.dtype();
  check_fits(operation, (a.tensor.defined() ? b : a).number, dtype);
  if (!is_floating(dtype) && !b.tensor.defined() && !b.number.as<bool>()) {
    fail(operation, ": a tensor of ", dtype, " cannot be divided by 0; give another divisor");
  }
  return mapped<F>(operation, a, b);
}

/// Rounds `a / b` toward 0.
inline Var truncated_quotient(const Term& a, const Var& b) {
  const Var plain = mapped<math::Div>("div", a, b);
  const Var down = mapped<math::Floor>("floor", mapped<math::Abs>("abs", plain));
  return mapped<math::Mul>("mul", down, mapped<math::Sign>("sign", plain));
}

/// The remainder `y` is `a - n * b` for an integer `n`, which the derivative by `b` recovers.
inline Var record_remainder(const char* operation, Var y, const Term& a, const Term& b,
                            bool is_floored) {
  record(operation, y, {a.tensor, b.tensor},
         {if_needed_by(b.tensor, a.tensor), if_needed_by(b.tensor, b.tensor)},
         [left = CapturedTerm(a), right = CapturedTerm(b), is_floored](BackwardContext& back) {
           if (back.needs(0)) back.set(0, sum_to(back.grad(), left.shape));
           if (!back.needs(1)) return;
           const Term dividend = left.with(back.saved(0));
           const Var divisor = back.saved(1);
           // The quotient is piecewise constant, so it is not recorded.
           const Var quotient = is_floored
                                    ? mapped<math::FloorDivide>("floor_divide", dividend, divisor)
                                    : truncated_quotient(dividend, divisor);
           back.set(1, neg(sum_to(mul(back.grad(), quotient), right.shape)));
         });
  return y;
}

LOCKSTEP_INLINE Var fmod(const Term& a, const Term& b) {
  return record_remainder("fmod", divided_by<math::Fmod>("fmod", a, b), a, b, false);
}

LOCKSTEP_INLINE Var remainder(const Term& a, const Term& b) {
  return record_remainder("remainder", divided_by<math::Remainder>("remainder", a, b), a, b, true);
}

LOCKSTEP_INLINE Var floor_divide(const Term& a, const Term& b) {
  Var y = divided_by<math::FloorDivide>("floor_divide", a, b);
  record("floor_divide", y, {a.tensor, b.tensor}, {},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           const Var& g = back.grad();
           if (back.needs(0)) back.set(0, Var(full_array(left.shape, 0, g.dtype(), g.device())));
           if (back.needs(1)) back.set(1, Var(full_array(right.shape, 0, g.dtype(), g.device())));
         });
  return y;
}

}  // namespace lockstep::detail
