#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "lockstep/ops/elementary.hpp"

// Activation functions. Some have a fused kernel for their gradient. Where that kernel has no
// derivative, the gradient is composed of other operations under `create_graph`.
namespace lockstep {
namespace detail {

/// Returns `gradient` where the ReLU's `result` is positive, and 0 elsewhere.
Var relu_gradient(Var gradient, const Var& result);

Var relu(Var x);
Var leaky_relu(const Var& x, double slope);
Var tanh(const Var& x);
Var sigmoid(const Var& x);
Var softplus(const Var& x);
Var silu(const Var& x);
Var gelu(const Var& x, std::string_view approximate = "none");
Var softmax(const Var& x, std::int64_t dim);
Var log_softmax(const Var& x, std::int64_t dim);

}  // namespace detail

/// Computes `max(x, 0)`. If `x` is a temporary, as in `relu(norm(x))`, and nothing else refers to
/// its memory, the result reuses that memory. Sharding rule: elementwise.
template <class T>
Tensor<T> relu(Tensor<T> x) {
  detail::require_real<T>();
  return detail::typed<T>(detail::relu(std::move(detail::mutable_var(x))));
}

/// Computes the hyperbolic tangent. Sharding rule: elementwise.
template <class T>
Tensor<T> tanh(const Tensor<T>& x) {
  return detail::on_reals(&detail::tanh, x);
}

/// Computes `1 / (1 + exp(-x))`. Sharding rule: elementwise.
template <class T>
Tensor<T> sigmoid(const Tensor<T>& x) {
  return detail::on_reals(&detail::sigmoid, x);
}

/// Computes `x * sigmoid(x)`, which is also known as swish. Sharding rule: elementwise.
template <class T>
Tensor<T> silu(const Tensor<T>& x) {
  return detail::on_reals(&detail::silu, x);
}

/// Computes `log(1 + exp(x))` without overflow. Sharding rule: elementwise.
template <class T>
Tensor<T> softplus(const Tensor<T>& x) {
  return detail::on_reals(&detail::softplus, x);
}

/// Gives `x` where that is positive, and `negative_slope * x` elsewhere. Sharding rule:
/// elementwise.
template <class T>
Tensor<T> leaky_relu(const Tensor<T>& x, double negative_slope = 0.01) {
  return detail::on_reals(&detail::leaky_relu, x, negative_slope);
}

/// Multiplies `x` by the standard normal distribution function of `x`. `approximate` is "none", or
/// "tanh" for the approximation that GPT-2 uses. Sharding rule: elementwise.
template <class T>
Tensor<T> gelu(const Tensor<T>& x, std::string_view approximate = "none") {
  return detail::on_reals(&detail::gelu, x, approximate);
}

/// Computes `exp(x) / sum(exp(x))` along `dim`, without overflow, in the shape of `x`.
/// Sharding rule: along a dimension.
template <class T>
Tensor<T> softmax(const Tensor<T>& x, std::int64_t dim) {
  return detail::on_reals(&detail::softmax, x, dim);
}

/// Computes the logarithm of `softmax`, and stays finite where that would underflow. Sharding rule:
/// along a dimension.
template <class T>
Tensor<T> log_softmax(const Tensor<T>& x, std::int64_t dim) {
  return detail::on_reals(&detail::log_softmax, x, dim);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/activations-inl.hpp"
#endif
