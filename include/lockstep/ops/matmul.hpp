#pragma once

#include <cstdint>

#include "lockstep/ops/broadcast.hpp"
#include "lockstep/tensor/checks.hpp"

namespace lockstep {
namespace detail {

/// The elements as [count, rows, columns] in a layout that the kernel takes; a copy if need be.
Array as_matrices(const Array& array, std::int64_t count, std::int64_t rows, std::int64_t columns);

View transposed_matrices(View matrices);

/// [..., M, K] times [..., K, N], with equal leading sizes.
Var matrix_product(const Var& a, const Var& b, Sharding sharding = {});

Var matmul(const Var& a, const Var& b);

}  // namespace detail

/// Matrices, or batches of them, which are broadcast. A vector is a row on the left and a column on
/// the right.
template <class T, class U>
Tensor<T> matmul(const Tensor<T>& a, const Tensor<U>& b) {
  detail::require_real<T, U>();
  return detail::typed<T>(detail::matmul(detail::var(a), detail::var(b)));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/matmul-inl.hpp"
#endif
