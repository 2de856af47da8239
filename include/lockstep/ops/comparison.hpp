#pragma once

#include "lockstep/ops/operands.hpp"

// Comparisons and logical operations. They return bool tensors, and have no gradient.
namespace lockstep {
namespace detail {

Var eq(const Term& a, const Term& b);
Var ne(const Term& a, const Term& b);
Var lt(const Term& a, const Term& b);
Var le(const Term& a, const Term& b);
Var gt(const Term& a, const Term& b);
Var ge(const Term& a, const Term& b);
Var logical_and(const Term& a, const Term& b);
Var logical_or(const Term& a, const Term& b);
Var logical_not(const Var& x);

}  // namespace detail

/// `==`, `!=`, `<`, `<=`, `>` and `>=` compare two tensors of one element type, which are
/// broadcast, or a tensor and a number in either order. `bool` has no order. The result has no
/// gradient. Sharding rule: elementwise.
template <class A, class B>
  requires detail::Operands<A, B>
Tensor<bool> operator==(const A& a, const B& b) {
  detail::require_compatible<A, B>();
  return detail::typed<bool>(detail::eq(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<bool> operator!=(const A& a, const B& b) {
  detail::require_compatible<A, B>();
  return detail::typed<bool>(detail::ne(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<bool> operator<(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<bool>(detail::lt(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<bool> operator<=(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<bool>(detail::le(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<bool> operator>(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<bool>(detail::gt(a, b));
}

template <class A, class B>
  requires detail::Operands<A, B>
Tensor<bool> operator>=(const A& a, const B& b) {
  detail::require_numeric<A, B>();
  return detail::typed<bool>(detail::ge(a, b));
}

/// `&&`, `||` and `!` are the logical operations on each element. The operands are broadcast, and
/// both are always evaluated. Sharding rule: elementwise.
inline Tensor<bool> operator&&(const Tensor<bool>& a, const Tensor<bool>& b) {
  return detail::typed<bool>(detail::logical_and(a, b));
}
inline Tensor<bool> operator||(const Tensor<bool>& a, const Tensor<bool>& b) {
  return detail::typed<bool>(detail::logical_or(a, b));
}
inline Tensor<bool> operator!(const Tensor<bool>& x) {
  return detail::typed<bool>(detail::logical_not(detail::var(x)));
}

/// `&`, `|`, `^` and `~` are PyTorch's spellings of and, or, exclusive or and not. Integer tensors
/// have no bitwise operations. Sharding rule: elementwise.
inline Tensor<bool> operator&(const Tensor<bool>& a, const Tensor<bool>& b) { return a && b; }
inline Tensor<bool> operator|(const Tensor<bool>& a, const Tensor<bool>& b) { return a || b; }
inline Tensor<bool> operator^(const Tensor<bool>& a, const Tensor<bool>& b) { return a != b; }
inline Tensor<bool> operator~(const Tensor<bool>& x) { return !x; }

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/comparison-inl.hpp"
#endif
