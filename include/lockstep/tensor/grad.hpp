#pragma once

#include <concepts>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "lockstep/distributed/grad.hpp"
#include "lockstep/tensor/tensor.hpp"

// These return gradients, and never touch `.grad()`. Inside a replica each is a collective, so all
// replicas must call it, and the gradient of a parameter is that of the whole batch.
namespace lockstep {

/// Returns the gradient of `y` with respect to `x`, and never touches `.grad()`. `y` is a single
/// number, or else `grad_output` has its shape and weights its elements.
///
/// Sharding rule: collective. The gradient of a parameter is that of the whole batch, and none
/// reaches back past the call's arguments.
/// ```cpp
/// auto slope = grad(sum(square(x)), x, {.create_graph = true});
/// ```
// The type of `grad_output` is deduced, so that `{...}` in third place always means options.
template <class Y, class X, std::derived_from<Tensor<Y>> Weights>
Tensor<X> grad(const Tensor<Y>& y, const Tensor<X>& x, const Weights& grad_output,
               const GradOptions& options = {}) {
  return detail::typed<X>(
      detail::grad(detail::var(y), {detail::var(x)}, detail::var(grad_output), options).front());
}

template <class Y, class X>
Tensor<X> grad(const Tensor<Y>& y, const Tensor<X>& x, const GradOptions& options = {}) {
  return grad(y, x, Tensor<Y>(), options);
}

/// Does the same for several inputs in one pass, and returns a `std::vector` of their gradients.
template <class Y, TensorLike X, std::derived_from<Tensor<Y>> Weights>
auto grad(const Tensor<Y>& y, const std::vector<X>& inputs, const Weights& grad_output,
          const GradOptions& options = {}) {
  return detail::typed_list<typename X::value_type>(
      detail::grad(detail::var(y), detail::vars_of(inputs), detail::var(grad_output), options));
}

template <class Y, TensorLike X>
auto grad(const Tensor<Y>& y, const std::vector<X>& inputs, const GradOptions& options = {}) {
  return grad(y, inputs, Tensor<Y>(), options);
}

template <class T>
std::vector<Tensor<T>> grad(const Tensor<T>& y,
                            std::type_identity_t<std::initializer_list<Tensor<T>>> inputs,
                            const GradOptions& options = {}) {
  return grad(y, std::vector<Tensor<T>>(inputs), options);
}

}  // namespace lockstep
