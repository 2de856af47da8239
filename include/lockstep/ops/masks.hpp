#pragma once

#include "lockstep/ops/operands.hpp"

// Operations whose result has as many entries as a mask has true elements. They wait for the device
// to learn that number.
namespace lockstep {
namespace detail {

/// Returns the vector of the row-major positions of the true elements.
Array true_positions(const Array& mask);
/// Returns the sharding of `x` beside a mask whose first dimension meets its dimension `dim`.
/// Throws if the mask covers rows, but would select them in an order that depends on the split.
Sharding masked_sharding(const char* operation, const Var& x, const Var& mask, int dim);

Var nonzero(const Var& x);
Var masked_select(const Var& x, const Var& mask);

}  // namespace detail

/// Returns the coordinates of the elements that are not zero, as [count, x.dim()] in row-major
/// order. Inside a replica, a row's coordinate is its position in the whole batch. It waits for the
/// device to learn the count, and a shard may have any number of them.
template <class... T>
Tensor<std::int64_t> nonzero(const Tensor<T...>& x) {
  return detail::typed<std::int64_t>(detail::nonzero(detail::var(x)));
}

/// Returns the vector of the elements where `mask` is true, in row-major order. The two tensors are
/// broadcast. It waits for the device to learn the length. If the rows are the first dimension, the
/// result is rows too, of which a shard may have any number.
template <class... T>
Tensor<T...> masked_select(const Tensor<T...>& x, const Tensor<bool>& mask) {
  return detail::typed<T...>(detail::masked_select(detail::var(x), detail::var(mask)));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/masks-inl.hpp"
#endif
