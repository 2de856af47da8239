#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

// The relatives of ReLU, and gates. They follow the pattern of activations.hpp.
namespace lockstep {
namespace detail {

Var elu(const Var& x, double alpha);
Var relu6(const Var& x);
Var prelu(const Var& x, const Var& weight);
Var hardsigmoid(const Var& x);
Var hardswish(const Var& x);
Var logsigmoid(const Var& x);
Var scaled_softplus(const Var& x, double beta, double threshold);
Var glu(const Var& x, std::int64_t along);

}  // namespace detail

/// Gives `x` where that is positive, and `alpha * (exp(x) - 1)` elsewhere. Sharding rule:
/// elementwise.
template <class... T>
Tensor<T...> elu(const Tensor<T...>& x, double alpha = 1) {
  return detail::on_reals(&detail::elu, x, alpha);
}

/// Clamps to [0, 6]. Unlike `clamp`, it gives an element on a bound no gradient. Sharding rule:
/// elementwise.
template <class... T>
Tensor<T...> relu6(const Tensor<T...>& x) {
  return detail::on_reals(&detail::relu6, x);
}

/// A leaky ReLU with learned slopes. `weight` holds one, or one for each channel of [N, C, ...].
/// Sharding rule: per sample.
template <class... T, class U>
Tensor<T...> prelu(const Tensor<T...>& x, const Tensor<U>& weight) {
  detail::require_same<T..., U>();
  return detail::on_reals(&detail::prelu, x, detail::var(weight));
}

/// Computes `relu6(x + 3) / 6`. Sharding rule: elementwise.
template <class... T>
Tensor<T...> hardsigmoid(const Tensor<T...>& x) {
  return detail::on_reals(&detail::hardsigmoid, x);
}

/// Computes `x * hardsigmoid(x)`. Sharding rule: elementwise.
template <class... T>
Tensor<T...> hardswish(const Tensor<T...>& x) {
  return detail::on_reals(&detail::hardswish, x);
}

/// Computes `log(sigmoid(x))` without underflow. Sharding rule: elementwise.
template <class... T>
Tensor<T...> logsigmoid(const Tensor<T...>& x) {
  return detail::on_reals(&detail::logsigmoid, x);
}

/// Computes `softplus(beta * x) / beta`, or gives `x` where `beta * x` exceeds `threshold`.
/// Sharding rule: elementwise.
template <class... T>
Tensor<T...> softplus(const Tensor<T...>& x, double beta, double threshold = 20) {
  return detail::on_reals(&detail::scaled_softplus, x, beta, threshold);
}

/// Multiplies the first half of `x` along `dim` by the sigmoid of the second half. That size must
/// be even. Sharding rule: along a dimension.
template <class... T>
Tensor<T...> glu(const Tensor<T...>& x, std::int64_t dim = -1) {
  return detail::on_reals(&detail::glu, x, dim);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/rectifiers-inl.hpp"
#endif
