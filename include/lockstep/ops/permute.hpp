#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

// Views with the dimensions in another order.
namespace lockstep {
namespace detail {

/// `order` holds each dimension once.
Var permuted(const char* operation, const Var& x, const Shape& order);

Var permute(const Var& x, const Shape& dims);
Var transpose(const Var& x, std::int64_t dim0, std::int64_t dim1);

}  // namespace detail

/// The result's dimension `d` is dimension `dims[d]` of `x`.
template <class T>
Tensor<T> permute(const Tensor<T>& x, const Shape& dims) {
  return detail::typed<T>(detail::permute(detail::var(x), dims));
}

template <class T>
Tensor<T> transpose(const Tensor<T>& x, std::int64_t dim0, std::int64_t dim1) {
  return detail::typed<T>(detail::transpose(detail::var(x), dim0, dim1));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/permute-inl.hpp"
#endif
