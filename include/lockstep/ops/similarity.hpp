#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

// Operations on the directions of vectors. For 16-bit reals they are computed in float.
namespace lockstep {
namespace detail {

Var normalize(const Var& x, double p, const Shape& list, double eps);
Var cosine_similarity(const Var& a, const Var& b, std::int64_t along, double eps);

}  // namespace detail

/// Divides `x` by its `p`-norm over `dims`, or by `eps` where that is greater. Sharding rule:
/// reduction.
template <class... T>
Tensor<T...> normalize(const Tensor<T...>& x, double p = 2, const Shape& dims = 1,
                       double eps = 1e-12) {
  return detail::on_reals(&detail::normalize, x, p, dims, eps);
}

/// Returns the cosine of the angle between the vectors along `dim`, which is removed. The two
/// tensors are broadcast, and a length below `eps` counts as `eps`. Sharding rule: reduction.
template <class... T, class... U>
Tensor<T...> cosine_similarity(const Tensor<T...>& a, const Tensor<U...>& b, std::int64_t dim = 1,
                               double eps = 1e-8) {
  detail::require_real<T..., U...>();
  return detail::typed<T...>(detail::cosine_similarity(detail::var(a), detail::var(b), dim, eps));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/similarity-inl.hpp"
#endif
