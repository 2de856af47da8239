#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"
#include "lockstep/sharding/reshape.hpp"

// Operations that change a tensor's shape or the order of its dimensions. They return a view
// wherever the strides allow one, and a copy otherwise.
namespace lockstep {
namespace detail {

Array reshaped_array(Array array, const Shape& shape);

/// Adds `y` to the graph as a reshape of `x`. It must have the same elements in the same order.
Var record_reshape(const char* operation, Var y, const Var& x);

/// Reshapes without checks. The caller has checked `shape` and derived `sharding`.
Var reshaped(const char* operation, const Var& x, const Shape& shape, Sharding sharding = {});

/// Ends a composite operation whose last step may have made `y` a view of a temporary.
Var as_new_tensor(Var y, const Sharding& sharding);

Var reshape(const Var& x, const Shape& wanted);
Var flatten(const Var& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1);
Var unsqueeze(const Var& x, std::int64_t new_dim);

/// Permutes without checks. `order` must hold each dimension once.
Var permuted(const char* operation, const Var& x, const Shape& order);

Var permute(const Var& x, const Shape& dims);
Var transpose(const Var& x, std::int64_t dim0, std::int64_t dim1);

}  // namespace detail

/// Gives the elements, in row-major order, a new shape. One size may be -1, and is then inferred.
/// The result is a view wherever the strides allow one, and a copy otherwise.
///
/// Inside a replica it sees only sizes, so keep the rows first. They may be merged with later
/// dimensions, but a shape that interleaves the replicas' rows gives a mixed result.
/// ```cpp
/// auto flat = reshape(x, {x.size(0), -1});
/// ```
template <class T>
Tensor<T> reshape(const Tensor<T>& x, const Shape& shape) {
  return detail::typed<T>(detail::reshape(detail::var(x), shape));
}

/// Merges the dimensions from `start_dim` to `end_dim`, both included. It gives a view or a copy,
/// and keeps the rows, as `reshape` does. So merging the rows with an earlier dimension of more
/// than one index gives a mixed result.
template <class T>
Tensor<T> flatten(const Tensor<T>& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return detail::typed<T>(detail::flatten(detail::var(x), start_dim, end_dim));
}

/// Returns a view with a new dimension of size 1, which has the index `dim` in the result.
/// Sharding rule: view.
template <class T>
Tensor<T> unsqueeze(const Tensor<T>& x, std::int64_t dim) {
  return detail::typed<T>(detail::unsqueeze(detail::var(x), dim));
}

/// Returns a view whose dimension `d` is dimension `dims[d]` of `x`. Sharding rule: view.
template <class T>
Tensor<T> permute(const Tensor<T>& x, const Shape& dims) {
  return detail::typed<T>(detail::permute(detail::var(x), dims));
}

/// Returns a view in which the two dimensions have changed places. Sharding rule: view.
template <class T>
Tensor<T> transpose(const Tensor<T>& x, std::int64_t dim0, std::int64_t dim1) {
  return detail::typed<T>(detail::transpose(detail::var(x), dim0, dim1));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/reshape-inl.hpp"
#endif
