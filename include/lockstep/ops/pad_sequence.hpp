#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "lockstep/ops/operands.hpp"

namespace lockstep {
namespace detail {

Var pad_sequence(Vars sequences, bool batch_first, Scalar value, std::string_view side);

}  // namespace detail

/// Pads tensors of shape [length, ...] to the greatest length, and stacks them as
/// [longest, count, ...], or with `batch_first` as [count, longest, ...]. `padding_side` is "right"
/// or "left". Given a replica's samples, all of them and in order, it pads to the longest of the
/// whole batch, so all replicas must call it.
template <class... T>
Tensor<T...> pad_sequence(const std::vector<Tensor<T...>>& sequences, bool batch_first = false,
                          detail::Scalar padding_value = 0,
                          std::string_view padding_side = "right") {
  return detail::typed<T...>(
      detail::pad_sequence(detail::vars_of(sequences), batch_first, padding_value, padding_side));
}

template <class... T>
Tensor<T...> pad_sequence(std::initializer_list<Tensor<T...>> sequences, bool batch_first = false,
                          detail::Scalar padding_value = 0,
                          std::string_view padding_side = "right") {
  return detail::typed<T...>(
      detail::pad_sequence(detail::vars_of(sequences), batch_first, padding_value, padding_side));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/pad_sequence-inl.hpp"
#endif
