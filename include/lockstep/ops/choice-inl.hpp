#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/map.hpp"

namespace lockstep::detail {

/// Returns the element type of the term that is a tensor. Throws if the other is a number that this
/// type cannot hold.
inline DType checked_dtype(const char* operation, const Term& a, const Term& b) {
  const bool is_first = a.tensor.defined();
  const DType dtype = (is_first ? a : b).tensor.dtype();
  check_fits(operation, (is_first ? b : a).number, dtype);
  return dtype;
}

/// Returns `term`, with a finite number brought into the range of `dtype`.
inline Term saturated(Term term, DType dtype) {
  term.number = term.number.saturated(dtype);
  return term;
}

LOCKSTEP_INLINE Var where(const Var& condition, const Term& a, const Term& b) {
  const DType dtype = checked_dtype("where", a, b);
  Var y = mapped<math::Where>("where", cast(condition, dtype), saturated(a, dtype),
                              saturated(b, dtype));
  record("where", y, {a.tensor, b.tensor}, {condition},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           const Var chosen = back.saved(0);
           if (back.needs(0)) back.set(0, sum_to(where(chosen, back.grad(), 0), left.shape));
           if (back.needs(1)) back.set(1, sum_to(where(chosen, 0, back.grad()), right.shape));
         });
  return y;
}

/// Takes the greater or the lesser of each pair of elements. Two equal elements get half of the
/// gradient each.
inline Var extreme_of_pair(const char* operation, Term a, Term b, bool is_greater) {
  const DType dtype = checked_dtype(operation, a, b);
  a = saturated(std::move(a), dtype);
  b = saturated(std::move(b), dtype);
  Var y =
      is_greater ? mapped<math::Maximum>(operation, a, b) : mapped<math::Minimum>(operation, a, b);
  record(operation, y, {a.tensor, b.tensor}, {a.tensor, b.tensor},
         [left = CapturedTerm(a), right = CapturedTerm(b), is_greater](BackwardContext& back) {
           const Term first = left.with(back.saved(0));
           const Term second = right.with(back.saved(1));
           const Var& g = back.grad();
           const Var share = where(eq(first, second), mul(g, 0.5), g);
           if (back.needs(0)) {
             const Var lost = is_greater ? lt(first, second) : gt(first, second);
             back.set(0, sum_to(where(lost, 0, share), left.shape));
           }
           if (back.needs(1)) {
             const Var lost = is_greater ? gt(first, second) : lt(first, second);
             back.set(1, sum_to(where(lost, 0, share), right.shape));
           }
         });
  return y;
}

LOCKSTEP_INLINE Var maximum(const Term& a, const Term& b) {
  return extreme_of_pair("maximum", a, b, true);
}

LOCKSTEP_INLINE Var minimum(const Term& a, const Term& b) {
  return extreme_of_pair("minimum", a, b, false);
}

LOCKSTEP_INLINE Var clamp(const Var& x, std::optional<Scalar> low, std::optional<Scalar> high) {
  if (!low && !high) fail("clamp: neither min nor max is given; give at least one");
  for (const std::optional<Scalar>& bound : {low, high}) {
    const double value = bound.value_or(0).as<double>();
    if (is_floating(x.dtype()) || (std::isfinite(value) && value == std::floor(value))) continue;
    fail("clamp: a tensor of ", x.dtype(), " cannot take the bound ", value,
         "; use cast<float>(x)");
  }
  if (low) check_fits("clamp", *low, x.dtype());
  if (high) check_fits("clamp", *high, x.dtype());
  const Scalar least = low.value_or(-INFINITY).saturated(x.dtype());
  const Scalar most = high.value_or(INFINITY).saturated(x.dtype());
  // An integer cannot stand for a missing bound's infinity. In a tie, `Maximum` and `Minimum`
  // return their second operand, as `Clamp` does.
  Var y = !high  ? mapped<math::Maximum>("clamp", least, x)
          : !low ? mapped<math::Minimum>("clamp", most, x)
                 : mapped<math::Clamp>("clamp", x, least, most);
  // An element that equals a bound keeps its gradient. A NaN gets none.
  record("clamp", y, {x}, {x}, [least, most](BackwardContext& b) {
    const Var input = b.saved(0);
    b.set(0, b.creates_graph() ? where(logical_and(ge(input, least), le(input, most)), b.grad(), 0)
                               : mapped<math::ClampGrad>("clamp", b.grad(), input, least, most));
  });
  return y;
}

}  // namespace lockstep::detail
