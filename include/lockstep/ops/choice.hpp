#pragma once

#include <optional>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/comparison.hpp"

// Operations that choose each element from one operand or another.
namespace lockstep {
namespace detail {

/// `condition` must be bool, and at least one of `a` and `b` must be a tensor.
Var where(const Var& condition, const Term& a, const Term& b);

Var maximum(const Term& a, const Term& b);
Var minimum(const Term& a, const Term& b);
Var clamp(const Var& x, std::optional<Scalar> low, std::optional<Scalar> high);

}  // namespace detail

/// Takes `a` where `condition` is true, and `b` elsewhere. One of the two may be a number. All
/// three are broadcast. A number that an integer tensor cannot hold is refused, and a finite one
/// stays finite in a real tensor. Sharding rule: elementwise.
template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> where(const Tensor<bool>& condition, const A& a, const B& b) {
  detail::require_compatible<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::where(detail::var(condition), a, b));
}

/// Returns `where(mask, value, x)`. A finite `value` stays finite, so a fully masked softmax is
/// uniform. Sharding rule: elementwise.
template <class T, Number Value>
Tensor<T> masked_fill(const Tensor<T>& x, const Tensor<bool>& mask, Value value) {
  return where(mask, value, x);
}

/// `maximum` and `minimum` take the greater or the lesser of each pair of elements, or NaN if
/// either is. Equal elements get half of the gradient each. Broadcasting and numbers are as in
/// `where`. Sharding rule: elementwise.
template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> maximum(const A& a, const B& b) {
  detail::require_compatible<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::maximum(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> minimum(const A& a, const B& b) {
  detail::require_compatible<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::minimum(a, b));
}

/// Limits each element to the range from `min` to `max`. One of the bounds may be `{}` or
/// `std::nullopt`, and those of an integer tensor must be integers that it can hold. An element on
/// a bound keeps its gradient. Sharding rule: elementwise.
template <class T>
Tensor<T> clamp(const Tensor<T>& x, std::optional<detail::Scalar> min,
                std::optional<detail::Scalar> max = {}) {
  detail::require_numbers<T>();
  return detail::typed<T>(detail::clamp(detail::var(x), min, max));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/choice-inl.hpp"
#endif
