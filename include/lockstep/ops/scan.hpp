#pragma once

#include <cstdint>

#include "lockstep/ops/broadcast.hpp"

// Running sums and products, and the product as a reduction. Integers and bools give std::int64_t.
// The gradients divide by no element, so they are right where there are zeros, to any order.
namespace lockstep {
namespace detail {

Var cumulative(const Var& x, std::int64_t along, bool is_product);
Var prod(const Var& x, const Shape& list, bool keepdim);

}  // namespace detail

/// Returns for each position along `dim` the sum of the elements up to and including it.
/// Sharding rule: along a dimension.
template <class... T>
Tensor<detail::SumOf<T>...> cumsum(const Tensor<T...>& x, std::int64_t dim) {
  return detail::typed<detail::SumOf<T>...>(detail::cumulative(detail::var(x), dim, false));
}

/// Returns for each position along `dim` the product of the elements up to and including it.
/// Sharding rule: along a dimension.
template <class... T>
Tensor<detail::SumOf<T>...> cumprod(const Tensor<T...>& x, std::int64_t dim) {
  return detail::typed<detail::SumOf<T>...>(detail::cumulative(detail::var(x), dim, true));
}

/// Multiplies over `dims`, or over all dimensions if none is given. Like that of `cumprod`, its
/// gradient is right where there are zeros. Sharding rule: reduction.
template <class... T>
Tensor<detail::SumOf<T>...> prod(const Tensor<T...>& x, const Shape& dims = {},
                                 bool keepdim = false) {
  return detail::typed<detail::SumOf<T>...>(detail::prod(detail::var(x), dims, keepdim));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/scan-inl.hpp"
#endif
