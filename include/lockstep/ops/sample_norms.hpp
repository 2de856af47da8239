#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/ops/layer_checks.hpp"

// Norms that take their statistics from each sample alone, and so need no collective. They compute
// in float for a 16-bit input, and their results keep the input's layout.
namespace lockstep {
namespace detail {

Var layer_norm(const Var& x, const Shape& tail, const Var& weight, const Var& bias, double eps);

Var rms_norm(const Var& x, const Shape& tail, const Var& weight, std::optional<double> eps);

void check_groups(const char* operation, std::int64_t groups, std::int64_t channels);

Var group_norm(const Var& x, std::int64_t groups, const Var& weight, const Var& bias, double eps);

}  // namespace detail

/// Normalises over the last dimensions. Their sizes are `normalized_shape`, which is also the shape
/// of `weight` and `bias`. It computes `(x - mean) / sqrt(variance + eps) * weight + bias`, with
/// the biased variance, and in float if T is narrower. The result keeps the input's layout.
/// Sharding rule: per sample.
template <Floating T>
Tensor<T> layer_norm(const Tensor<T>& x, const Shape& normalized_shape,
                     const detail::OptionalTensor<T>& weight = {},
                     const detail::OptionalTensor<T>& bias = {}, double eps = 1e-5) {
  using detail::var;
  return detail::typed<T>(
      detail::layer_norm(var(x), normalized_shape, var(weight), var(bias), eps));
}

/// Divides by the root of the mean square over the last dimensions. Their sizes are
/// `normalized_shape`, which is also the shape of `weight`. By default `eps` is the machine epsilon
/// of T, or of float if T is narrower. The result keeps the input's layout. Sharding rule: per
/// sample.
template <Floating... T>
Tensor<T...> rms_norm(const Tensor<T...>& x, const Shape& normalized_shape,
                      const std::type_identity_t<Tensor<T...>>& weight = {},
                      std::optional<double> eps = {}) {
  using detail::var;
  return detail::typed<T...>(detail::rms_norm(var(x), normalized_shape, var(weight), eps));
}

/// Normalises each group of channels in each sample of [N, C, ...]. `weight` and `bias` are [C].
/// `num_groups` must divide C. The arithmetic and the layout are as in `layer_norm`. Sharding rule:
/// per sample.
template <Floating T>
Tensor<T> group_norm(const Tensor<T>& x, std::int64_t num_groups,
                     const detail::OptionalTensor<T>& weight = {},
                     const detail::OptionalTensor<T>& bias = {}, double eps = 1e-5) {
  using detail::var;
  return detail::typed<T>(detail::group_norm(var(x), num_groups, var(weight), var(bias), eps));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/sample_norms-inl.hpp"
#endif
