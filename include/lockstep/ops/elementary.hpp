#pragma once

#include "lockstep/ops/choice.hpp"
#include "lockstep/tensor/creation.hpp"

// Elementwise mathematical functions.
namespace lockstep {
namespace detail {

Var exp(const Var& x);
Var log(const Var& x);
Var log1p(const Var& x);
Var sqrt(const Var& x);
Var sin(const Var& x);
Var cos(const Var& x);
Var erf(const Var& x);
Var sign(const Var& x);
Var abs(const Var& x);
Var pow(const Term& base, const Term& exponent);
Var expm1(const Var& x);
Var atan2(const Var& y, const Var& x);
Var lerp(const Var& start, const Var& end, const Term& weight);

}  // namespace detail

/// Raises e to the power of each element. Sharding rule: elementwise.
template <class T>
Tensor<T> exp(const Tensor<T>& x) {
  return detail::on_reals(&detail::exp, x);
}

/// Computes the natural logarithm, which is minus infinity at 0 and NaN below. Sharding rule:
/// elementwise.
template <class T>
Tensor<T> log(const Tensor<T>& x) {
  return detail::on_reals(&detail::log, x);
}

/// Computes `log(1 + x)`, and stays accurate near 0. Sharding rule: elementwise.
template <class T>
Tensor<T> log1p(const Tensor<T>& x) {
  return detail::on_reals(&detail::log1p, x);
}

/// Computes the square root, which is NaN below 0. Sharding rule: elementwise.
template <class T>
Tensor<T> sqrt(const Tensor<T>& x) {
  return detail::on_reals(&detail::sqrt, x);
}

/// `sin` and `cos` compute the sine and the cosine of angles in radians. Sharding rule:
/// elementwise.
template <class T>
Tensor<T> sin(const Tensor<T>& x) {
  return detail::on_reals(&detail::sin, x);
}

template <class T>
Tensor<T> cos(const Tensor<T>& x) {
  return detail::on_reals(&detail::cos, x);
}

/// Computes the Gauss error function. Sharding rule: elementwise.
template <class T>
Tensor<T> erf(const Tensor<T>& x) {
  return detail::on_reals(&detail::erf, x);
}

/// Gives -1, 0 or 1. Its gradient is 0, and unlike PyTorch's it takes only real tensors.
/// Sharding rule: elementwise.
template <class T>
Tensor<T> sign(const Tensor<T>& x) {
  return detail::on_reals(&detail::sign, x);
}

/// Computes `1 / sqrt(x)`. Sharding rule: elementwise.
template <class T>
Tensor<T> rsqrt(const Tensor<T>& x) {
  return 1 / sqrt(x);
}

/// Returns the magnitudes, also of integers. The gradient at 0 is 0. Sharding rule: elementwise.
template <class T>
Tensor<T> abs(const Tensor<T>& x) {
  detail::require_numbers<T>();
  return detail::typed<T>(detail::abs(detail::var(x)));
}

/// Raises `base` to the power `exponent`. Either may be a number, and tensors are real and are
/// broadcast. Sharding rule: elementwise.
template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> pow(const A& base, const B& exponent) {
  detail::require_real<detail::ElementOf<A, B>>();
  detail::require_compatible<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::pow(base, exponent));
}

/// Computes `exp(x) - 1`, and stays accurate near 0. Sharding rule: elementwise.
template <class... T>
Tensor<T...> expm1(const Tensor<T...>& x) {
  return detail::on_reals(&detail::expm1, x);
}

/// Returns the angle of the point (`x`, `y`), from -pi to pi. The two are broadcast. Sharding rule:
/// elementwise.
template <class... T, class... U>
Tensor<T...> atan2(const Tensor<T...>& y, const Tensor<U...>& x) {
  detail::require_real<T..., U...>();
  return detail::typed<T...>(detail::atan2(detail::var(y), detail::var(x)));
}

/// Computes `start + weight * (end - start)`. All three are broadcast, and `weight` may be a
/// number. Sharding rule: elementwise.
template <class... T, class... U>
Tensor<T...> lerp(const Tensor<T...>& start, const Tensor<U...>& end,
                  detail::TensorOrNumber<T...> weight) {
  detail::require_real<T..., U...>();
  return detail::typed<T...>(detail::lerp(detail::var(start), detail::var(end), weight));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/elementary-inl.hpp"
#endif
