#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/sample_norms.hpp"

namespace lockstep::nn {

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// Normalises each group of channels separately in each sample. The input is [N, C, ...].
template <Floating T = float>
struct GroupNorm {
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& settings = {})
      : num_groups(groups), num_channels(channels), options(settings) {
    detail::check_layer_size("GroupNorm", "num_channels", channels);
    detail::check_groups("GroupNorm", groups, channels);
    if (!options.affine) return;
    weight = ones<T>(channels);
    bias = zeros<T>(channels);
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    return group_norm(x, num_groups, weight, bias, options.eps);
  }

  std::string extra_repr() const {
    return detail::concat(num_groups, ", ", num_channels, detail::setting("eps", options.eps, 1e-5),
                          detail::setting("affine", options.affine, true));
  }

  std::int64_t num_groups;
  std::int64_t num_channels;
  GroupNormOptions options;
  Parameter<T> weight;
  Parameter<T> bias;
  LOCKSTEP_MODULE(weight, bias)
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// Normalises over the last dimensions of the input, which must have the sizes `normalized_shape`.
template <Floating T = float>
struct LayerNorm {
  explicit LayerNorm(const Shape& shape, const LayerNormOptions& settings = {})
      : normalized_shape(shape), options(settings) {
    detail::checked_numel("LayerNorm", shape);
    if (options.elementwise_affine) weight = ones<T>(shape);
    if (options.elementwise_affine && options.bias) bias = zeros<T>(shape);
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    return layer_norm(x, normalized_shape, weight, bias, options.eps);
  }

  std::string extra_repr() const {
    return detail::concat(normalized_shape, detail::setting("eps", options.eps, 1e-5),
                          detail::setting("elementwise_affine", options.elementwise_affine, true),
                          detail::setting("bias", options.bias, true));
  }

  Shape normalized_shape;
  LayerNormOptions options;
  Parameter<T> weight;
  Parameter<T> bias;
  LOCKSTEP_MODULE(weight, bias)
};

struct RMSNormOptions {
  std::optional<double> eps{};  ///< By default the machine epsilon of T, or of float if narrower.
  bool elementwise_affine = true;
};

/// Divides by the root of the mean square over the last dimensions of the input, which must have
/// the sizes `normalized_shape`.
template <Floating T = float>
struct RMSNorm {
  explicit RMSNorm(const Shape& shape, const RMSNormOptions& settings = {})
      : normalized_shape(shape), options(settings) {
    detail::checked_numel("RMSNorm", shape);
    if (options.elementwise_affine) weight = ones<T>(shape);
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    return rms_norm(x, normalized_shape, weight, options.eps);
  }

  std::string extra_repr() const {
    const std::string eps = options.eps ? detail::concat(", eps=", *options.eps) : "";
    return detail::concat(normalized_shape, eps,
                          detail::setting("elementwise_affine", options.elementwise_affine, true));
  }

  Shape normalized_shape;
  RMSNormOptions options;
  Parameter<T> weight;
  LOCKSTEP_MODULE(weight)
};

}  // namespace lockstep::nn
