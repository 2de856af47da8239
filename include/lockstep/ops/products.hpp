#pragma once

#include "lockstep/ops/operands.hpp"

// Products of tensors with a fixed number of dimensions. `matmul` covers all but `outer`.
namespace lockstep {
namespace detail {

/// Multiplies matrices that have exactly `dims` dimensions, and broadcasts none.
Var exact_matmul(const char* operation, const Var& a, const Var& b, int dims);
Var outer(const Var& a, const Var& b);

}  // namespace detail

/// Multiplies [n, k] by [k, m]. Sharding rule: product.
template <class... T, class... U>
Tensor<T...> mm(const Tensor<T...>& a, const Tensor<U...>& b) {
  detail::require_real<T..., U...>();
  return detail::typed<T...>(detail::exact_matmul("mm", detail::var(a), detail::var(b), 2));
}

/// Multiplies [batch, n, k] by [batch, k, m]. Sharding rule: product.
template <class... T, class... U>
Tensor<T...> bmm(const Tensor<T...>& a, const Tensor<U...>& b) {
  detail::require_real<T..., U...>();
  return detail::typed<T...>(detail::exact_matmul("bmm", detail::var(a), detail::var(b), 3));
}

/// Returns the [n, m] products of the elements of the vectors [n] and [m]. Sharding rule: product,
/// so only one of the two may hold rows.
template <class... T, class... U>
Tensor<T...> outer(const Tensor<T...>& a, const Tensor<U...>& b) {
  detail::require_numeric<Tensor<T...>, Tensor<U...>>();
  return detail::typed<T...>(detail::outer(detail::var(a), detail::var(b)));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/products-inl.hpp"
#endif
