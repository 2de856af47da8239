#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/ops/operands.hpp"

// Operations that copy elements several times. `expand` does so for sizes of 1 without memory.
namespace lockstep {
namespace detail {

Var repeat(const Var& x, const Shape& repeats);
Var repeat_interleave(const Var& x, const Term& repeats, std::optional<std::int64_t> along);

}  // namespace detail

/// Tiles `x`, `repeats[d]` times along each dimension. Extra entries add leading dimensions. Along
/// a replica's rows it is `cat` of as many copies. The result is a copy.
template <class... T>
Tensor<T...> repeat(const Tensor<T...>& x, const Shape& repeats) {
  return detail::typed<T...>(detail::repeat(detail::var(x), repeats));
}

/// Repeats each slice along `dim` where it stands, or each element of the flattened tensor if no
/// `dim` is given. `repeats` is an integer, or a std::int64_t tensor with one count or a count for
/// each slice. The result's size depends on such a tensor, so that form waits for the device.
/// Inside a replica, rows stay rows.
template <class... T>
Tensor<T...> repeat_interleave(const Tensor<T...>& x, detail::TensorOrNumber<std::int64_t> repeats,
                               std::optional<std::int64_t> dim = {}) {
  return detail::typed<T...>(detail::repeat_interleave(detail::var(x), repeats, dim));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/repeat-inl.hpp"
#endif
