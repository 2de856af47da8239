#pragma once

#include <cstdint>

#include "lockstep/ops/broadcast.hpp"
#include "lockstep/tensor/checks.hpp"

namespace lockstep {
namespace detail {

/// Reshapes `array` to [count, rows, columns], with row-major or column-major matrices, as the
/// kernel requires. It copies only if no view has such strides.
Array as_matrices(const Array& array, std::int64_t count, std::int64_t rows, std::int64_t columns);

View transposed_matrices(View matrices);

/// Multiplies [..., M, K] by [..., K, N], without checks. The leading sizes must be equal.
Var matrix_product(const Var& a, const Var& b, Sharding sharding = {});

Var matmul(const Var& a, const Var& b);

}  // namespace detail

/// Multiplies matrices, or batches of matrices whose leading dimensions are broadcast. A vector
/// counts as a row on the left and as a column on the right. So [..., n, k] and [..., k, m] give
/// [..., n, m]. Sharding rule: product.
template <class T, class U>
Tensor<T> matmul(const Tensor<T>& a, const Tensor<U>& b) {
  detail::require_real<T, U>();
  return detail::typed<T>(detail::matmul(detail::var(a), detail::var(b)));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/matmul-inl.hpp"
#endif
