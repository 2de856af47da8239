#pragma once

#include <cstdint>

#include "lockstep/ops/draws.hpp"

namespace lockstep {
namespace detail {

Var multinomial(const Var& p, std::int64_t samples, bool replacement);
Var multinomial_rows(const Var& x, const Var& p, std::int64_t samples, bool replacement);

}  // namespace detail

/// Draws `num_samples` positions from each row of `p`, which is [categories] or [rows, categories],
/// in proportion to its elements. Those need not sum to 1. Without `replacement`, no position comes
/// twice. The result is [num_samples] or [rows, num_samples], and does not depend on the split. A
/// GPU reports a bad probability at the next wait.
template <class... T>
Tensor<std::int64_t> multinomial(const Tensor<T...>& p, std::int64_t num_samples,
                                 bool replacement = false) {
  detail::require_real<T...>();
  return detail::typed<std::int64_t>(detail::multinomial(detail::var(p), num_samples, replacement));
}

/// Draws `[x.size(0), num_samples]`, where every row of `x` has the same `p` of [categories].
/// Sharding rule: draw by position.
template <class... T>
Tensor<std::int64_t> multinomial_rows(const AnyTensor& x, const Tensor<T...>& p,
                                      std::int64_t num_samples, bool replacement = false) {
  detail::require_real<T...>();
  return detail::typed<std::int64_t>(
      detail::multinomial_rows(detail::var(x), detail::var(p), num_samples, replacement));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/multinomial-inl.hpp"
#endif
