#pragma once

#include <string_view>
#include <vector>

#include "lockstep/ops/operands.hpp"

namespace lockstep {
namespace detail {

Var einsum(std::string_view text, Vars operands);

}  // namespace detail

/// Multiplies the operands and sums over the subscripts that the output lacks, as in
/// `einsum("bik,bkj->bij", a, b)`. A subscript is a letter, one that repeats within an operand
/// takes a diagonal, `...` stands for any dimensions, and sizes of 1 are broadcast. Without `->`
/// the output has `...` and then the letters that appear once, in alphabetical order. Operands are
/// contracted from left to right. Sharding rule: product. All rows must have the same subscript.
template <class... T, detail::TypedTensor... More>
Tensor<T...> einsum(std::string_view equation, const Tensor<T...>& first, const More&... more) {
  detail::require_real<T..., typename More::value_type...>();
  return detail::typed<T...>(detail::einsum(equation, {detail::var(first), detail::var(more)...}));
}

template <class... T>
Tensor<T...> einsum(std::string_view equation, const std::vector<Tensor<T...>>& operands) {
  detail::require_real<T...>();
  return detail::typed<T...>(detail::einsum(equation, detail::vars_of(operands)));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/einsum-inl.hpp"
#endif
