#pragma once

#include "lockstep/ops/operands.hpp"

// Rounding to integers, and the divisions that round their quotient. Where the result is a step
// function, the gradient is 0.
namespace lockstep {
namespace detail {

Var floor(const Var& x);
Var ceil(const Var& x);
Var round(const Var& x, int decimals);
Var fmod(const Term& a, const Term& b);
Var remainder(const Term& a, const Term& b);
Var floor_divide(const Term& a, const Term& b);

}  // namespace detail

/// Rounds down. An integer tensor is copied, as it is by `ceil` and `round`. The gradient of all
/// three is 0. Sharding rule: elementwise.
template <class... T>
Tensor<T...> floor(const Tensor<T...>& x) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::floor(detail::var(x)));
}

/// Rounds up. Sharding rule: elementwise.
template <class... T>
Tensor<T...> ceil(const Tensor<T...>& x) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::ceil(detail::var(x)));
}

/// Rounds to `decimals` digits after the point, or before it if that is negative. A half goes to
/// the even neighbour, as in PyTorch and unlike in `std::round`. Sharding rule: elementwise.
template <class... T>
Tensor<T...> round(const Tensor<T...>& x, int decimals = 0) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::round(detail::var(x), decimals));
}

/// Returns the remainder that has the sign of `a`, as C++ does. `b` may be a number. The operands
/// are broadcast, and may be integers. Dividing integers by the number 0 throws, and where an
/// integer divisor's element is 0, the result is 0. Sharding rule: elementwise.
template <class... T>
Tensor<T...> fmod(const Tensor<T...>& a, detail::TensorOrNumber<T...> b) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::fmod(a, b));
}

/// Returns the remainder that has the sign of `b`, as Python does. Either may be a number. Operands
/// are otherwise as in `fmod`. Sharding rule: elementwise.
template <class... T>
Tensor<T...> remainder(const Tensor<T...>& a, detail::TensorOrNumber<T...> b) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::remainder(a, b));
}

template <Number A, class... T>
Tensor<T...> remainder(A a, const Tensor<T...>& b) {
  detail::require_numeric<A, Tensor<T...>>();
  return detail::typed<T...>(detail::remainder(a, b));
}

/// Is `remainder`, and so differs from C++'s `%` where the signs differ. Sharding rule:
/// elementwise.
template <class... T>
Tensor<T...> operator%(const Tensor<T...>& a, detail::TensorOrNumber<T...> b) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::remainder(a, b));
}

template <Number A, class... T>
Tensor<T...> operator%(A a, const Tensor<T...>& b) {
  return lockstep::remainder(a, b);
}

/// Returns the quotient rounded down, which is Python's `a // b`. Either may be a number. Operands
/// are otherwise as in `fmod`. Sharding rule: elementwise.
template <class... T>
Tensor<T...> floor_divide(const Tensor<T...>& a, detail::TensorOrNumber<T...> b) {
  detail::require_numbers<T...>();
  return detail::typed<T...>(detail::floor_divide(a, b));
}

template <Number A, class... T>
Tensor<T...> floor_divide(A a, const Tensor<T...>& b) {
  detail::require_numeric<A, Tensor<T...>>();
  return detail::typed<T...>(detail::floor_divide(a, b));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/rounding-inl.hpp"
#endif
