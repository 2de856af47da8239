#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

// Diagonals, and the tensors that have a single 1 in each row.
namespace lockstep {
namespace detail {

/// A size as a parameter. It takes an integer by a conversion, so overload resolution prefers a
/// user's function of the same name.
struct SizeArgument {
  SizeArgument(std::int64_t size) : value(size) {}
  std::int64_t value;
};

/// Copies the elements whose index along `second` is `offset` more than along `first`. They lie
/// along `first`, and `second`, which must be the later dimension, is removed. No rule applies.
Var diagonal_of(const Var& x, int first, int second, std::int64_t offset);

Var diag(const Var& x, std::int64_t offset);
Var eye(std::int64_t rows, std::int64_t columns, DType dtype, Device device);
Var one_hot(const Var& labels, std::int64_t classes);

}  // namespace detail

/// Of a vector, returns the square matrix that has it on `diagonal`. Of a matrix, returns a copy of
/// that diagonal. The main diagonal is 0, and those above it are positive. Inside a replica, the
/// result is mixed if `x` holds rows.
template <class... T>
Tensor<T...> diag(const Tensor<T...>& x, std::int64_t diagonal = 0) {
  return detail::typed<T...>(detail::diag(detail::var(x), diagonal));
}

/// Makes the [n, n] identity matrix. Sharding rule: constant.
template <class T = float>
Tensor<T> eye(detail::SizeArgument n, Device device = detail::default_device()) {
  return detail::typed<T>(detail::eye(n.value, n.value, detail::dtype_of<T>, device));
}

/// Makes an [n, m] matrix with ones on the main diagonal.
template <class T = float>
Tensor<T> eye(detail::SizeArgument n, std::int64_t m, Device device = detail::default_device()) {
  return detail::typed<T>(detail::eye(n.value, m, detail::dtype_of<T>, device));
}

/// Adds a last dimension of `num_classes`, which is 1 at each label and 0 elsewhere. A label that
/// is out of range throws, as an index does. -1 stands for one more than the greatest label of the
/// whole batch, and finding that waits for the device and for the other replicas. The labels and
/// the result are `std::int64_t`. Sharding rule: per sample.
template <class... T>
Tensor<T...> one_hot(const Tensor<T...>& labels, std::int64_t num_classes = -1) {
  detail::require_index<T...>();
  return detail::typed<T...>(detail::one_hot(detail::var(labels), num_classes));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/diagonal-inl.hpp"
#endif
