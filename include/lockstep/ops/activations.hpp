#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "lockstep/ops/elementary.hpp"

// Each gradient is one fused kernel, or its formula where that is to be differentiated in turn.
namespace lockstep {
namespace detail {

/// `gradient` where the ReLU's `result` is positive, and 0 elsewhere.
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

/// It works in the memory of a temporary, as in `relu(norm(x))`, if nothing else can see that.
template <class T>
Tensor<T> relu(Tensor<T> x) {
  detail::require_real<T>();
  return detail::typed<T>(detail::relu(std::move(detail::mutable_var(x))));
}

template <class T>
Tensor<T> tanh(const Tensor<T>& x) {
  return detail::on_reals(&detail::tanh, x);
}

template <class T>
Tensor<T> sigmoid(const Tensor<T>& x) {
  return detail::on_reals(&detail::sigmoid, x);
}

template <class T>
Tensor<T> silu(const Tensor<T>& x) {
  return detail::on_reals(&detail::silu, x);
}

/// `log(1 + exp(x))`, without overflow.
template <class T>
Tensor<T> softplus(const Tensor<T>& x) {
  return detail::on_reals(&detail::softplus, x);
}

template <class T>
Tensor<T> leaky_relu(const Tensor<T>& x, double negative_slope = 0.01) {
  return detail::on_reals(&detail::leaky_relu, x, negative_slope);
}

/// `approximate` is "none" or "tanh".
template <class T>
Tensor<T> gelu(const Tensor<T>& x, std::string_view approximate = "none") {
  return detail::on_reals(&detail::gelu, x, approximate);
}

template <class T>
Tensor<T> softmax(const Tensor<T>& x, std::int64_t dim) {
  return detail::on_reals(&detail::softmax, x, dim);
}

template <class T>
Tensor<T> log_softmax(const Tensor<T>& x, std::int64_t dim) {
  return detail::on_reals(&detail::log_softmax, x, dim);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/activations-inl.hpp"
#endif
