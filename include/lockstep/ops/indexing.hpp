#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/slicing.hpp"

// Operations that look elements up by a tensor of indices. An index that is out of range throws. On
// a GPU the kernel finds it, so the error comes when the host next waits for the device.
namespace lockstep {
namespace detail {

/// Gathers without checks. `index` must have the shape of `x`, except along `dim`.
Var gathered(const char* operation, const Var& x, int dim, const Var& index,
             Sharding sharding = {});

/// Returns the first `shape[d]` elements of `x` along every dimension but `spared`.
Var leading_part(Var x, const Shape& shape, int spared);

Var gather(const Var& x, std::int64_t along, const Var& index);

/// Returns the slice of `x` along `dim` for each element of `index`, taken in row-major order.
Var slices_at(const char* operation, const Var& x, int dim, const Var& index, Sharding sharding);

Var index_select(const Var& x, std::int64_t along, const Var& index);
Var embedding(const Var& index, const Var& weight, std::optional<std::int64_t> padding_idx = {});

}  // namespace detail

/// Picks elements along `dim`. If `dim` is 1, `result[i][j]` is `x[i][index[i][j]]`. `index` holds
/// `std::int64_t`, has as many dimensions as `x`, and is no larger than it except along `dim`. The
/// result has its shape. An index that is out of range throws, on a GPU at the next wait.
/// Sharding rule: along a dimension. Where `x` has rows, `index` must have them too, or be expanded
/// over them.
template <class T, class Index>
Tensor<T> gather(const Tensor<T>& x, std::int64_t dim, const Tensor<Index>& index) {
  detail::require_index<Index>();
  return detail::typed<T>(detail::gather(detail::var(x), dim, detail::var(index)));
}

/// Returns the slices along `dim` at the positions in the vector `index`. Those are `std::int64_t`,
/// and are checked as in `gather`. Sharding rule: along a dimension. Indices that are rows, into a
/// shared `x`, give rows.
template <class T, class Index>
Tensor<T> index_select(const Tensor<T>& x, std::int64_t dim, const Tensor<Index>& index) {
  detail::require_index<Index>();
  return detail::typed<T>(detail::index_select(detail::var(x), dim, detail::var(index)));
}

/// Returns the row of `weight` for each element of `input`. The row `padding_idx` gets no gradient.
/// `input` holds `std::int64_t` and has any shape, `weight` is [entries, width], and the result is
/// [..., width]. Indices are checked as in `gather`, and the gradient is dense. Sharding rule: per
/// sample.
template <class Index, class T>
Tensor<T> embedding(const Tensor<Index>& input, const Tensor<T>& weight,
                    std::optional<std::int64_t> padding_idx = {}) {
  detail::require_index<Index>();
  return detail::typed<T>(detail::embedding(detail::var(input), detail::var(weight), padding_idx));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/indexing-inl.hpp"
#endif
