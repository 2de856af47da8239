#pragma once

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/map.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var mul(const Term& a, const Term& b) {
  Var y = mapped<math::Mul>("mul", a, b, Linearity::product);
  record("mul", y, {a.tensor, b.tensor},
         {if_needed_by(b.tensor, a.tensor), if_needed_by(a.tensor, b.tensor)},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           if (back.needs(0)) {
             back.set(0, sum_to(mul(back.grad(), right.with(back.saved(1))), left.shape));
           }
           if (back.needs(1)) {
             back.set(1, sum_to(mul(back.grad(), left.with(back.saved(0))), right.shape));
           }
         });
  return y;
}

LOCKSTEP_INLINE Var mul_no_nan(const Var& a, const Var& b) {
  Var y = mapped<math::MulNoNan>("mul", a, b, Linearity::product);
  record("mul", y, {a, b}, {if_needed_by(b, a), if_needed_by(a, b)},
         [left = a.shape(), right = b.shape()](BackwardContext& back) {
           if (back.needs(0)) back.set(0, sum_to(mul_no_nan(back.grad(), back.saved(1)), left));
           if (back.needs(1)) back.set(1, sum_to(mul_no_nan(back.grad(), back.saved(0)), right));
         });
  return y;
}

LOCKSTEP_INLINE Var neg(const Var& x) { return mul(x, -1); }
LOCKSTEP_INLINE Var square(const Var& x) { return mul(x, x); }

LOCKSTEP_INLINE Var add(const Term& a, const Term& b) {
  Var y = mapped<math::Add>("add", a, b, Linearity::sum);
  record("add", y, {a.tensor, b.tensor}, {},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           if (back.needs(0)) back.set(0, sum_to(back.grad(), left.shape));
           if (back.needs(1)) back.set(1, sum_to(back.grad(), right.shape));
         });
  return y;
}

LOCKSTEP_INLINE Var sub(const Term& a, const Term& b) {
  Var y = mapped<math::Sub>("sub", a, b, Linearity::sum);
  record("sub", y, {a.tensor, b.tensor}, {},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           if (back.needs(0)) back.set(0, sum_to(back.grad(), left.shape));
           if (back.needs(1)) back.set(1, neg(sum_to(back.grad(), right.shape)));
         });
  return y;
}

LOCKSTEP_INLINE Var div(const Term& a, const Term& b) {
  Var y = mapped<math::Div>("div", a, b, Linearity::quotient);
  record("div", y, {a.tensor, b.tensor}, {b.tensor, if_needed_by(b.tensor, y)},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           const Var scaled = div(back.grad(), right.with(back.saved(0)));
           if (back.needs(0)) back.set(0, sum_to(scaled, left.shape));
           if (!back.needs(1)) return;
           // Dividing by a subnormal overflows `scaled`, even where the result is 0.
           back.set(1, neg(sum_to(mul_no_nan(scaled, back.saved(1)), right.shape)));
         });
  return y;
}

}  // namespace lockstep::detail
