#pragma once

#include "lockstep/ops/broadcast.hpp"
#include "lockstep/ops/map.hpp"

// Arithmetic between two tensors, which are broadcast, or between a tensor and a number.
namespace lockstep {
namespace detail {

LOCKSTEP_ENTRY Var mul(const Term& a, const Term& b) {
  Var y = mapped<math::Mul>("mul", a, b, Linearity::product);
  record("mul", y, {a.tensor, b.tensor},
         {if_needed_by(b.tensor, a.tensor), if_needed_by(a.tensor, b.tensor)},
         [left = TermNote(a), right = TermNote(b)](BackwardContext& back) {
           if (back.needs(0)) {
             back.set(0, sum_to(mul(back.grad(), right.with(back.saved(1))), left.shape));
           }
           if (back.needs(1)) {
             back.set(1, sum_to(mul(back.grad(), left.with(back.saved(0))), right.shape));
           }
         });
  return y;
}

LOCKSTEP_ENTRY Var neg(const Var& x) { return mul(x, -1); }
LOCKSTEP_ENTRY Var square(const Var& x) { return mul(x, x); }

LOCKSTEP_ENTRY Var add(const Term& a, const Term& b) {
  Var y = mapped<math::Add>("add", a, b, Linearity::sum);
  record("add", y, {a.tensor, b.tensor}, {},
         [left = TermNote(a), right = TermNote(b)](BackwardContext& back) {
           if (back.needs(0)) back.set(0, sum_to(back.grad(), left.shape));
           if (back.needs(1)) back.set(1, sum_to(back.grad(), right.shape));
         });
  return y;
}

LOCKSTEP_ENTRY Var sub(const Term& a, const Term& b) {
  Var y = mapped<math::Sub>("sub", a, b, Linearity::sum);
  record("sub", y, {a.tensor, b.tensor}, {},
         [left = TermNote(a), right = TermNote(b)](BackwardContext& back) {
           if (back.needs(0)) back.set(0, sum_to(back.grad(), left.shape));
           if (back.needs(1)) back.set(1, neg(sum_to(back.grad(), right.shape)));
         });
  return y;
}

LOCKSTEP_ENTRY Var div(const Term& a, const Term& b) {
  Var y = mapped<math::Div>("div", a, b, Linearity::quotient);
  record("div", y, {a.tensor, b.tensor}, {b.tensor, if_needed_by(b.tensor, y)},
         [left = TermNote(a), right = TermNote(b)](BackwardContext& back) {
           const Var scaled = div(back.grad(), right.with(back.saved(0)));
           if (back.needs(0)) back.set(0, sum_to(scaled, left.shape));
           if (back.needs(1)) back.set(1, neg(sum_to(mul(scaled, back.saved(1)), right.shape)));
         });
  return y;
}

template <class A, class B>
constexpr void require_arithmetic() {
  require_partners<A, B>();
  require_numbers<ElementOf<A, B>>();
}

template <class A, class B>
constexpr void require_division() {
  static_assert(Floating<ElementOf<A, B>>,
                "lockstep: / on integer tensors would drop the fraction; convert with "
                "cast<float>(x), or use accuracy(logits, labels) for a share of matches");
  require_partners<A, B>();
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator+(const A& a, const B& b) {
  detail::require_arithmetic<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::add(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator-(const A& a, const B& b) {
  detail::require_arithmetic<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::sub(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator*(const A& a, const B& b) {
  detail::require_arithmetic<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::mul(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<detail::ElementOf<A, B>> operator/(const A& a, const B& b) {
  detail::require_division<A, B>();
  return detail::typed<detail::ElementOf<A, B>>(detail::div(a, b));
}

template <class T>
Tensor<T> operator-(const Tensor<T>& x) {
  detail::require_numbers<T>();
  return detail::typed<T>(detail::neg(detail::var(x)));
}

template <class T>
Tensor<T> square(const Tensor<T>& x) {
  return x * x;
}

}  // namespace lockstep
