#pragma once

#include <cstdint>

#include "lockstep/ops/assignment.hpp"

// The counterparts of `gather` and `index_select`, which write at a tensor of indices. Where an
// index repeats, its values are taken in order, so every run gives the same bits. An index that is
// out of range throws, on a GPU when the host next waits for the device.
namespace lockstep {
namespace detail {

/// These two write to `x`, and return it.
Var scatter_in_place(const char* operation, const Var& x, std::int64_t along, const Var& index,
                     const Term& source, bool accumulates);
Var index_add_in_place(const char* operation, const Var& x, std::int64_t along, const Var& index,
                       const Var& source, Scalar alpha);

}  // namespace detail

/// Returns `x` with the elements of `src`, a tensor or a number, at `index`. If `dim` is 1,
/// `result[i][index[i][j]]` is `src[i][j]`. Of several values for one element, the last stays.
/// `index` has as many dimensions as `x`. An index that is negative or out of range throws, on a
/// GPU at the next wait. docs/indexing.md#inside-a-replica says what may index a replica's rows.
template <class... T, class Source>
Tensor<T...> scatter(const Tensor<T...>& x, std::int64_t dim, const Tensor<std::int64_t>& index,
                     const Source& src) {
  return detail::typed<T...>(
      detail::scatter_in_place("scatter", detail::clone(detail::var(x)), dim, detail::var(index),
                               detail::written_term<T...>("scatter", src), false));
}

/// Does as `scatter`, but adds the values to those of `x`. They are added in order, so every run
/// gives the same bits. Rows that are added to a table without rows give a partial sum, which
/// `batch_sum(t, {})` completes.
template <class... T, class Source>
Tensor<T...> scatter_add(const Tensor<T...>& x, std::int64_t dim, const Tensor<std::int64_t>& index,
                         const Source& src) {
  return detail::typed<T...>(detail::scatter_in_place(
      "scatter_add", detail::clone(detail::var(x)), dim, detail::var(index),
      detail::written_term<T...>("scatter_add", src), true));
}

/// Returns `x` with `alpha` times slice `i` of `source` added to its slice `index[i]`, both along
/// `dim`. `index` is a vector, and `source` has the other sizes of `x`. Repeated indices and rows
/// are treated as in `scatter_add`.
/// ```cpp
/// auto features = flatten(x, 1);
/// auto by_class = batch_sum(index_add(ls::zeros({10, features.size(1)}), 0, y, features), {});
/// ```
template <class... T>
Tensor<T...> index_add(const Tensor<T...>& x, std::int64_t dim, const Tensor<std::int64_t>& index,
                       const Tensor<T...>& source, detail::Scalar alpha = 1) {
  return detail::typed<T...>(detail::index_add_in_place("index_add", detail::clone(detail::var(x)),
                                                        dim, detail::var(index),
                                                        detail::var(source), alpha));
}

template <class T>
template <class Value>
Tensor<T> Tensor<T>::scatter_(std::int64_t dimension, const Tensor<std::int64_t>& positions,
                              const Value& value) const {
  detail::scatter_in_place("scatter_", var_, dimension, detail::var(positions),
                           detail::written_term<T>("scatter_", value), false);
  return *this;
}

template <class T>
template <class Value>
Tensor<T> Tensor<T>::scatter_add_(std::int64_t dimension, const Tensor<std::int64_t>& positions,
                                  const Value& value) const {
  detail::scatter_in_place("scatter_add_", var_, dimension, detail::var(positions),
                           detail::written_term<T>("scatter_add_", value), true);
  return *this;
}

template <class T>
Tensor<T> Tensor<T>::index_add_(std::int64_t dimension, const Tensor<std::int64_t>& positions,
                                const Tensor& source, detail::Scalar alpha) const {
  detail::index_add_in_place("index_add_", var_, dimension, detail::var(positions),
                             detail::var(source), alpha);
  return *this;
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/scatter-inl.hpp"
#endif
