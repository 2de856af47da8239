#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include "lockstep/ops/reshape.hpp"

// Operations that return views of a range of one dimension.
namespace lockstep {
namespace detail {

/// Slices without checks. The range must lie within the dimension.
Var sliced(const char* operation, const Var& x, int dim, std::int64_t start, std::int64_t length);

/// Places `x` at `start` in zeros that have `size` along `dim`. This is the gradient of `narrow`.
/// It applies no sharding rule.
Var padded_with_zeros(const Var& x, int dim, std::int64_t start, std::int64_t size);

/// Returns a hint to append to an error about a position along `dim`, or "" if `x` is not sharded
/// along it.
const char* note_on_shard(const Var& x, int dim);

Var narrow(const Var& x, std::int64_t along, std::int64_t start, std::int64_t length);
Var select(const Var& x, std::int64_t along, std::int64_t index);
std::vector<Var> split(const Var& x, const std::vector<std::int64_t>& sizes, std::int64_t along);
std::vector<Var> split_evenly(const Var& x, std::int64_t length, std::int64_t along);
std::vector<Var> chunk(const Var& x, std::int64_t chunks, std::int64_t along);
std::vector<Var> unbind(const Var& x, std::int64_t along);

}  // namespace detail

/// Returns a view of `length` indices from `start` along `dim`. A negative `start` counts from the
/// end. Sharding rule: along a dimension.
template <class T>
Tensor<T> narrow(const Tensor<T>& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  return detail::typed<T>(detail::narrow(detail::var(x), dim, start, length));
}

/// Returns a view of the slice at `index`, with `dim` removed. A negative `index` counts from the
/// end. Sharding rule: along a dimension.
template <class T>
Tensor<T> select(const Tensor<T>& x, std::int64_t dim, std::int64_t index) {
  return detail::typed<T>(detail::select(detail::var(x), dim, index));
}

/// Returns a view of every slice along `dim`, each with `dim` removed. Sharding rule: along a
/// dimension.
template <class T>
std::vector<Tensor<T>> unbind(const Tensor<T>& x, std::int64_t dim = 0) {
  return detail::typed_list<T>(detail::unbind(detail::var(x), dim));
}

/// Splits into views of `size` indices each, of which the last may be smaller, or of the `sizes`
/// that are listed. Those must add up to the size of `dim`. Sharding rule: along a dimension.
// `Size` is a template parameter so that `{n}` always means a list of sizes.
template <class T, std::integral Size>
std::vector<Tensor<T>> split(const Tensor<T>& x, Size size, std::int64_t dim = 0) {
  return detail::typed_list<T>(
      detail::split_evenly(detail::var(x), static_cast<std::int64_t>(size), dim));
}

template <class T>
std::vector<Tensor<T>> split(const Tensor<T>& x, const std::vector<std::int64_t>& sizes,
                             std::int64_t dim = 0) {
  return detail::typed_list<T>(detail::split(detail::var(x), sizes, dim));
}

/// Splits into at most `chunks` parts of equal size, of which the last may be smaller. The parts
/// are views. Sharding rule: along a dimension, but rows that `cat` joined come apart exactly.
template <class T>
std::vector<Tensor<T>> chunk(const Tensor<T>& x, std::int64_t chunks, std::int64_t dim = 0) {
  return detail::typed_list<T>(detail::chunk(detail::var(x), chunks, dim));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/slicing-inl.hpp"
#endif
