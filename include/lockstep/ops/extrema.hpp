#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "lockstep/ops/indexing.hpp"

// Operations that find the greatest or least elements and their positions. A NaN is chosen before
// any number, and among equal elements the first is chosen.
namespace lockstep {

/// The result of `max` and `min` along a dimension, `topk` and `sort`.
template <class T>
struct ValuesAndIndices {
  Tensor<T> values;              ///< The chosen elements, through which gradients flow.
  Tensor<std::int64_t> indices;  ///< Their positions along the dimension.
};

namespace detail {

/// Returns the greatest or least values over `dims`. Elements that tie split the gradient equally.
Var extreme(const char* operation, const Var& x, ReducedDims dims, bool is_greatest);

Var extreme(const char* operation, const Var& x, const Shape& dims, bool keepdim, bool is_greatest);

struct Extrema {
  Var values;
  Var indices;
};

/// Returns the positions of the extremes along one dimension, and with `wants_values` their values.
/// In a tie, the element at the returned position gets the whole gradient.
Extrema extreme_along(const char* operation, const Var& x, std::int64_t along, bool keepdim,
                      bool is_greatest, bool wants_values);
Var position_of_extreme(const char* operation, const Var& x, std::optional<std::int64_t> dim,
                        bool keepdim, bool is_greatest);
Var argmax(const Var& x, std::optional<std::int64_t> dim, bool keepdim = false);
Extrema topk(const Var& x, std::int64_t k, std::int64_t along, bool largest);
Extrema sort(const char* operation, const Var& x, std::int64_t along, bool descending,
             bool wants_values);

template <class T>
ValuesAndIndices<T> typed_extrema(Extrema extrema) {
  return {typed<T>(std::move(extrema.values)), typed<std::int64_t>(std::move(extrema.indices))};
}

}  // namespace detail

/// `amax` and `amin` return the greatest or the least values over `dims`, or over all dimensions if
/// none is given. A NaN is chosen before any number, and tied elements share the gradient equally.
/// An empty dimension is an error. Sharding rule: reduction.
template <class T>
Tensor<T> amax(const Tensor<T>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::typed<T>(detail::extreme("amax", detail::var(x), dims, keepdim, true));
}

template <class T>
Tensor<T> amin(const Tensor<T>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::typed<T>(detail::extreme("amin", detail::var(x), dims, keepdim, false));
}

/// `max` and `min` of a whole tensor are `amax` and `amin` over all dimensions. Inside a replica,
/// write `max(all_gather(x))` for the whole batch's.
template <class T>
Tensor<T> max(const Tensor<T>& x) {
  return detail::typed<T>(detail::extreme("max", detail::var(x), {}, false, true));
}

template <class T>
Tensor<T> min(const Tensor<T>& x) {
  return detail::typed<T>(detail::extreme("min", detail::var(x), {}, false, false));
}

/// `max` and `min` along `dim` also give the positions. A NaN is chosen before any number, and
/// among equal elements the first, which alone gets the gradient. Sharding rule: reduction.
/// ```cpp
/// auto [best, classes] = max(net(x), 1);
/// ```
template <class T>
ValuesAndIndices<T> max(const Tensor<T>& x, std::int64_t dim, bool keepdim = false) {
  return detail::typed_extrema<T>(
      detail::extreme_along("max", detail::var(x), dim, keepdim, true, true));
}

template <class T>
ValuesAndIndices<T> min(const Tensor<T>& x, std::int64_t dim, bool keepdim = false) {
  return detail::typed_extrema<T>(
      detail::extreme_along("min", detail::var(x), dim, keepdim, false, true));
}

/// `argmax` and `argmin` return the position of the greatest or the least element along `dim`, or
/// in the flattened tensor if no `dim` is given. A NaN is chosen before any number, and among equal
/// elements the first. Sharding rule: reduction.
template <class T>
Tensor<std::int64_t> argmax(const Tensor<T>& x, std::optional<std::int64_t> dim = {},
                            bool keepdim = false) {
  return detail::typed<std::int64_t>(detail::argmax(detail::var(x), dim, keepdim));
}

template <class T>
Tensor<std::int64_t> argmin(const Tensor<T>& x, std::optional<std::int64_t> dim = {},
                            bool keepdim = false) {
  return detail::typed<std::int64_t>(
      detail::position_of_extreme("argmin", detail::var(x), dim, keepdim, false));
}

/// Returns the `k` largest or smallest elements along `dim`, the most extreme first. NaN counts as
/// the largest. Sharding rule: along a dimension.
template <class T>
ValuesAndIndices<T> topk(const Tensor<T>& x, std::int64_t k, std::int64_t dim = -1,
                         bool largest = true) {
  return detail::typed_extrema<T>(detail::topk(detail::var(x), k, dim, largest));
}

/// Sorts along `dim`. Equal elements keep their order, and NaN counts as the largest.
/// Sharding rule: along a dimension.
template <class... T>
ValuesAndIndices<T...> sort(const Tensor<T...>& x, std::int64_t dim = -1, bool descending = false) {
  return detail::typed_extrema<T...>(detail::sort("sort", detail::var(x), dim, descending, true));
}

/// Returns the `indices` of `sort`. Sharding rule: along a dimension.
template <class... T>
Tensor<std::int64_t> argsort(const Tensor<T...>& x, std::int64_t dim = -1,
                             bool descending = false) {
  return detail::typed<std::int64_t>(
      detail::sort("argsort", detail::var(x), dim, descending, false).indices);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/extrema-inl.hpp"
#endif
