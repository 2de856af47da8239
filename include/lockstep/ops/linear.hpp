#pragma once

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/matmul.hpp"

namespace lockstep {
namespace detail {

/// `bias` may be undefined. The matrix product's epilogue applies the bias and the ReLU, unless the
/// operands' shardings need the rules of the separate operations.
Var linear(const Var& x, const Var& weight, const Var& bias, bool then_relu = false);

}  // namespace detail

/// Returns `x` times the transpose of `weight`, plus `bias` if that is defined. `x` is [..., in],
/// `weight` [out, in], `bias` [out], and the result [..., out]. Sharding rule: per sample.
template <class T, class W, class B = T>
Tensor<T> linear(const Tensor<T>& x, const Tensor<W>& weight, const Tensor<B>& bias = {}) {
  detail::require_real<T, W, B>();
  return detail::typed<T>(detail::linear(detail::var(x), detail::var(weight), detail::var(bias)));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/linear-inl.hpp"
#endif
