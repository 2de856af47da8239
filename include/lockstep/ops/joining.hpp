#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "lockstep/ops/slicing.hpp"

namespace lockstep {
namespace detail {

Var cat(Vars parts, std::int64_t dim);
Var stack(Vars parts, std::int64_t new_dim);

}  // namespace detail

/// Concatenates tensors along an existing dimension. Their other sizes must be equal.
///
/// Inside a replica, rows in another dimension are kept. Along the rows, tensors with equally many
/// each give what one device has, and `chunk` takes them apart again; any other join there is
/// mixed. One tensor for each sample of a vector, in order, gives rows.
/// ```cpp
/// auto both = ls::cat({x, x}, 1);
/// ```
template <detail::TypedTensor X>
Tensor<typename X::value_type> cat(const std::vector<X>& tensors, std::int64_t dim = 0) {
  return detail::typed<typename X::value_type>(detail::cat(detail::vars_of(tensors), dim));
}

template <class T>
Tensor<T> cat(std::initializer_list<Tensor<T>> tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::cat(detail::vars_of(tensors), dim));
}

/// Stacks tensors of equal shape along a new dimension. That has the index `dim` in the result.
/// Inside a replica, rows are kept, and one tensor for each sample of a vector, in order, gives
/// rows.
template <detail::TypedTensor X>
Tensor<typename X::value_type> stack(const std::vector<X>& tensors, std::int64_t dim = 0) {
  return detail::typed<typename X::value_type>(detail::stack(detail::vars_of(tensors), dim));
}

template <class T>
Tensor<T> stack(std::initializer_list<Tensor<T>> tensors, std::int64_t dim = 0) {
  return detail::typed<T>(detail::stack(detail::vars_of(tensors), dim));
}

// Only these overloads match a list of mixed element types. They exist to give a clear compile
// error.

template <class Mixed = void>
auto cat(std::initializer_list<detail::Term>, std::int64_t = 0) {
  detail::require_same<Mixed, float>();
  return Tensor<float>();
}

template <class Mixed = void>
auto stack(std::initializer_list<detail::Term>, std::int64_t = 0) {
  detail::require_same<Mixed, float>();
  return Tensor<float>();
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/joining-inl.hpp"
#endif
