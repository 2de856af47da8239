#pragma once

#include "lockstep/ops/operands.hpp"

// Operations that move elements along dimensions. Along a replica's rows they see the whole batch,
// and give one device's result. All replicas must then call them, as they must `all_gather`.
namespace lockstep {
namespace detail {

Var flip(const Var& x, const Shape& list);
Var roll(const Var& x, const Shape& shifts, const Shape& list);

}  // namespace detail

/// Returns a copy in which each of `dims` is in reverse order. Along a replica's rows it is a
/// collective, which gathers the batch and keeps this replica's part of one device's result.
template <class... T>
Tensor<T...> flip(const Tensor<T...>& x, const Shape& dims) {
  return detail::typed<T...>(detail::flip(detail::var(x), dims));
}

/// Moves the elements `shifts[i]` places on along `dims[i]`, and those that leave one end enter at
/// the other. Without `dims`, one shift applies to the elements in row-major order. The result is a
/// copy. Along a replica's rows it is a collective, as `flip` is.
/// ```cpp
/// auto partners = roll(x, 1, 0);
/// ```
template <class... T>
Tensor<T...> roll(const Tensor<T...>& x, const Shape& shifts, const Shape& dims = {}) {
  return detail::typed<T...>(detail::roll(detail::var(x), shifts, dims));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/reordering-inl.hpp"
#endif
