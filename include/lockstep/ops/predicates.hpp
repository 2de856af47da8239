#pragma once

#include <optional>

#include "lockstep/ops/operands.hpp"

// Tests of elements and of whole tensors, and the cure for elements that are not finite.
namespace lockstep {
namespace detail {

Var isnan(const Var& x);
Var isinf(const Var& x);
Var isfinite(const Var& x);
Var nan_to_num(const Var& x, double nan, std::optional<double> posinf,
               std::optional<double> neginf);
Var any_or_all(const Var& x, const Shape& list, bool keepdim, bool is_any);
bool allclose(const Var& a, const Var& b, double rtol, double atol, bool equal_nan);

}  // namespace detail

/// Tells which elements are NaN. Sharding rule: elementwise.
template <class... T>
Tensor<bool> isnan(const Tensor<T...>& x) {
  return detail::typed<bool>(detail::isnan(detail::var(x)));
}

/// Tells which elements are infinite, with either sign. Sharding rule: elementwise.
template <class... T>
Tensor<bool> isinf(const Tensor<T...>& x) {
  return detail::typed<bool>(detail::isinf(detail::var(x)));
}

/// Tells which elements are neither NaN nor infinite. Sharding rule: elementwise.
template <class... T>
Tensor<bool> isfinite(const Tensor<T...>& x) {
  return detail::typed<bool>(detail::isfinite(detail::var(x)));
}

/// Replaces NaN and the infinities, which get no gradient. By default an infinity becomes the
/// type's nearest finite value. Sharding rule: elementwise.
template <class... T>
Tensor<T...> nan_to_num(const Tensor<T...>& x, double nan = 0, std::optional<double> posinf = {},
                        std::optional<double> neginf = {}) {
  return detail::typed<T...>(detail::nan_to_num(detail::var(x), nan, posinf, neginf));
}

/// Tells whether any element over `dims` is not zero, or over all dimensions if none is given.
/// Sharding rule: reduction.
template <class... T>
Tensor<bool> any(const Tensor<T...>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::typed<bool>(detail::any_or_all(detail::var(x), dims, keepdim, true));
}

/// Tells whether no element over `dims` is zero, or over all dimensions if none is given.
/// Sharding rule: reduction.
template <class... T>
Tensor<bool> all(const Tensor<T...>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::typed<bool>(detail::any_or_all(detail::var(x), dims, keepdim, false));
}

/// Tells whether `|a - b| <= atol + rtol * |b|` everywhere, with the two broadcast. It waits for
/// the device. On a replica's rows it answers for the whole batch, so all replicas must call it.
template <class... T, class... U>
bool allclose(const Tensor<T...>& a, const Tensor<U...>& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false) {
  detail::require_same<T..., U...>();
  return detail::allclose(detail::var(a), detail::var(b), rtol, atol, equal_nan);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/predicates-inl.hpp"
#endif
