#pragma once

#include "lockstep/ops/broadcast.hpp"

// Arithmetic between two tensors, which are broadcast, or between a tensor and a number.
namespace lockstep {
namespace detail {

Var mul(const Term& a, const Term& b);
Var neg(const Var& x);
Var square(const Var& x);
Var add(const Term& a, const Term& b);
Var sub(const Term& a, const Term& b);
/// A product in which 0 times an infinity is 0, in its gradients too. A term of a loss that has no
/// weight thus adds nothing, however large it is.
Var mul_no_nan(const Var& a, const Var& b);
Var div(const Term& a, const Term& b);

template <class A, class B>
constexpr void require_division() {
  static_assert(Floating<ElementOf<A, B>>,
                "lockstep: / on integer tensors would drop the fraction; convert with "
                "cast<float>(x), or use accuracy(logits, labels) for a share of matches");
  require_compatible<A, B>();
}

}  // namespace detail

/// `+`, `-`, `*` and `/` take two tensors of one element type, which are broadcast, or a tensor and
/// a number in either order. Unlike in PyTorch, types never promote: `/` on integers, and an
/// integer tensor with a real number, do not compile. `bool` has no arithmetic. Sharding rule:
/// elementwise.
template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator+(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::add(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator-(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::sub(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator*(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::mul(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator/(const A& a, const B& b) {
  detail::require_division<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::div(a, b));
}

/// Negates each element. Sharding rule: elementwise.
template <class T>
Tensor<T> operator-(const Tensor<T>& x) {
  detail::require_numbers<T>();
  return detail::typed<T>(detail::neg(detail::var(x)));
}

/// Computes `x * x`, also for integers. Sharding rule: elementwise.
template <class T>
Tensor<T> square(const Tensor<T>& x) {
  return x * x;
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/arithmetic-inl.hpp"
#endif
