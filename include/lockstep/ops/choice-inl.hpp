#pragma once

#include <cmath>
#include <optional>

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

LOCKSTEP_INLINE Var where(const Var& condition, const Term& a, const Term& b) {
  Var y = mapped<math::Where>("where", cast(condition, checked_dtype("where", a, b)), a, b);
  record("where", y, {a.tensor, b.tensor}, {condition},
         [left = CapturedTerm(a), right = CapturedTerm(b)](BackwardContext& back) {
           const Var chosen = back.saved(0);
           if (back.needs(0)) back.set(0, sum_to(where(chosen, back.grad(), 0), left.shape));
           if (back.needs(1)) back.set(1, sum_to(where(chosen, 0, back.grad()), right.shape));
         });
  return y;
}

/// Takes the greater or the lesser of each pair of elements. With `splits_ties`, two equal elements
/// get half of the gradient each. Without it, `a` gets all of it, and `b` must be a number.
inline Var extreme_of_pair(const char* operation, const Term& a, const Term& b, bool is_greater,
                           bool splits_ties) {
  checked_dtype(operation, a, b);
  Var y =
      is_greater ? mapped<math::Maximum>(operation, a, b) : mapped<math::Minimum>(operation, a, b);
  record(operation, y, {a.tensor, b.tensor}, {a.tensor, b.tensor},
         [left = CapturedTerm(a), right = CapturedTerm(b), is_greater,
          splits_ties](BackwardContext& back) {
           const Term first = left.with(back.saved(0));
           const Term second = right.with(back.saved(1));
           const Var& g = back.grad();
           const Var share = splits_ties ? where(eq(first, second), mul(g, 0.5), g) : g;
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
  return extreme_of_pair("maximum", a, b, true, true);
}

LOCKSTEP_INLINE Var minimum(const Term& a, const Term& b) {
  return extreme_of_pair("minimum", a, b, false, true);
}

LOCKSTEP_INLINE Var clamp(const Var& x, std::optional<Scalar> low, std::optional<Scalar> high) {
  if (!low && !high) fail("clamp: neither min nor max is given; give at least one");
  for (const std::optional<Scalar>& bound : {low, high}) {
    const double value = bound.value_or(0).as<double>();
    if (is_floating(x.dtype()) || (std::isfinite(value) && value == std::floor(value))) continue;
    fail("clamp: a tensor of ", x.dtype(), " cannot take the bound ", value,
         "; use cast<float>(x)");
  }
  const Var raised = low ? extreme_of_pair("clamp", x, *low, true, false) : x;
  return high ? extreme_of_pair("clamp", raised, *high, false, false) : raised;
}

}  // namespace lockstep::detail
