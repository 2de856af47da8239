#pragma once

#include <algorithm>
#include <numbers>

#include "lockstep/core/precision.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/map.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var exp(const Var& x) {
  Var y = mapped<math::Exp>("exp", x);
  record("exp", y, {x}, {y}, [](BackwardContext& b) { b.set(0, mul(b.grad(), b.saved(0))); });
  return y;
}

LOCKSTEP_INLINE Var log(const Var& x) {
  Var y = mapped<math::Log>("log", x);
  record("log", y, {x}, {x}, [](BackwardContext& b) { b.set(0, div(b.grad(), b.saved(0))); });
  return y;
}

LOCKSTEP_INLINE Var log1p(const Var& x) {
  Var y = mapped<math::Log1p>("log1p", x);
  record("log1p", y, {x}, {x},
         [](BackwardContext& b) { b.set(0, div(b.grad(), add(b.saved(0), 1))); });
  return y;
}

LOCKSTEP_INLINE Var sqrt(const Var& x) {
  Var y = mapped<math::Sqrt>("sqrt", x);
  record("sqrt", y, {x}, {y},
         [](BackwardContext& b) { b.set(0, div(b.grad(), mul(b.saved(0), 2))); });
  return y;
}

LOCKSTEP_INLINE Var sin(const Var& x) {
  Var y = mapped<math::Sin>("sin", x);
  record("sin", y, {x}, {x}, [](BackwardContext& b) { b.set(0, mul(b.grad(), cos(b.saved(0)))); });
  return y;
}

LOCKSTEP_INLINE Var cos(const Var& x) {
  Var y = mapped<math::Cos>("cos", x);
  record("cos", y, {x}, {x},
         [](BackwardContext& b) { b.set(0, mul(b.grad(), neg(sin(b.saved(0))))); });
  return y;
}

LOCKSTEP_INLINE Var erf(const Var& x) {
  Var y = mapped<math::Erf>("erf", x);
  record("erf", y, {x}, {x}, [](BackwardContext& b) {
    b.set(0, mul(b.grad(), mul(exp(neg(square(b.saved(0)))), 2 * std::numbers::inv_sqrtpi)));
  });
  return y;
}

LOCKSTEP_INLINE Var sign(const Var& x) {
  Var y = mapped<math::Sign>("sign", x);
  record("sign", y, {x}, {}, [](BackwardContext& b) { b.set(0, full_like(b.grad(), 0)); });
  return y;
}

LOCKSTEP_INLINE Var abs(const Var& x) {
  if (x.dtype() == DType::int64) return mapped<math::Maximum>("abs", x, neg(x));
  if (!is_floating(x.dtype())) return clone(x);
  Var y = mapped<math::Abs>("abs", x);
  record("abs", y, {x}, {x}, [](BackwardContext& b) { b.set(0, mul(b.grad(), sign(b.saved(0)))); });
  return y;
}

// The two partial derivatives of `pow`. At a base of 0 the usual formulas give NaN even where the
// function is constant, so both substitute a 1 there.

inline Var derivative_by_base(const Var& base, const Term& exponent) {
  if (exponent.tensor.defined()) {
    // The reciprocal of a subnormal or of NaN is no more finite than that of 0.
    const double least = std::max(least_normal(base.dtype()), least_normal(DType::float32));
    const Var has_reciprocal = ge(abs(base), least);
    const Var is_flat = logical_and(logical_not(has_reciprocal), eq(exponent, 0));
    return mul(pow(where(is_flat, 0, base), where(is_flat, 1, sub(exponent, 1))), exponent);
  }
  const auto power = exponent.number.as<double>();
  if (power == 0) return full_like(base, 0);
  return mul(pow(base, power - 1), power);
}

inline Var derivative_by_exponent(const Term& base, const Var& exponent, const Var& result) {
  if (!base.tensor.defined() && has_short_range(exponent.dtype())) {
    // The type may not hold the base, but it holds the base's logarithm.
    return cast(derivative_by_exponent(base, widened(exponent), widened(result)), result.dtype());
  }
  const Var tensor = base.tensor.defined() ? base.tensor : full_like(exponent, base.number);
  return mul(result, log(where(logical_and(eq(tensor, 0), ge(exponent, 0)), 1, tensor)));
}

LOCKSTEP_INLINE Var pow(const Term& base, const Term& exponent) {
  const bool is_square = !exponent.tensor.defined() && exponent.number.as<double>() == 2;
  Var y =
      is_square ? mapped<math::Mul>("pow", base, base) : mapped<math::Pow>("pow", base, exponent);
  record(
      "pow", y, {base.tensor, exponent.tensor},
      {base.tensor, exponent.tensor, if_needed_by(exponent.tensor, y)},
      [left = CapturedTerm(base), right = CapturedTerm(exponent), is_square](BackwardContext& b) {
        const Term x = left.with(b.saved(0));
        const Term power = right.with(b.saved(1));
        // Doubling the gradient and not the base keeps a base near the limit finite.
        if (is_square) return b.set(0, mul(x.tensor, mul(b.grad(), 2)));
        if (b.needs(0)) {
          b.set(0, sum_to(mul(b.grad(), derivative_by_base(x.tensor, power)), left.shape));
        }
        if (b.needs(1)) {
          const Var slope = derivative_by_exponent(x, power.tensor, b.saved(2));
          b.set(1, sum_to(mul(b.grad(), slope), right.shape));
        }
      });
  return y;
}

LOCKSTEP_INLINE Var expm1(const Var& x) {
  Var y = mapped<math::Expm1>("expm1", x);
  record("expm1", y, {x}, {y},
         [](BackwardContext& b) { b.set(0, mul(b.grad(), add(b.saved(0), 1))); });
  return y;
}

LOCKSTEP_INLINE Var atan2(const Var& y, const Var& x) {
  Var angle = mapped<math::Atan2>("atan2", y, x);
  record("atan2", angle, {y, x}, {y, x}, [](BackwardContext& b) {
    const Var rise = widened(b.saved(0));
    const Var run = widened(b.saved(1));
    const Var squares = add(square(rise), square(run));
    // The origin has no gradient, as in PyTorch.
    const Var scale = div(1, where(eq(squares, 0), INFINITY, squares));
    const Var g = widened(b.grad());
    if (b.needs(0)) b.set(0, sum_to(mul(mul(g, run), scale), rise.shape()));
    if (b.needs(1)) b.set(1, neg(sum_to(mul(mul(g, rise), scale), run.shape())));
  });
  return angle;
}

LOCKSTEP_INLINE Var lerp(const Var& start, const Var& end, const Term& weight) {
  Var y = mapped<math::Lerp>("lerp", start, end, weight);
  record("lerp", y, {start, end, weight.tensor},
         {if_needed_by(weight.tensor, start), if_needed_by(weight.tensor, end), weight.tensor},
         [from = start.shape(), to = end.shape(), kept = CapturedTerm(weight)](BackwardContext& b) {
           const Term share = kept.with(b.saved(2));
           if (b.needs(0)) {
             const Term rest =
                 share.tensor.defined() ? Term(sub(1, share)) : Term(1 - share.number.as<double>());
             b.set(0, sum_to(mul(b.grad(), rest), from));
           }
           if (b.needs(1)) b.set(1, sum_to(mul(b.grad(), share), to));
           if (b.needs(2)) b.set(2, sum_to(mul(b.grad(), sub(b.saved(1), b.saved(0))), kept.shape));
         });
  return y;
}

}  // namespace lockstep::detail
