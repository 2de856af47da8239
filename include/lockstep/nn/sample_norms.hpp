#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/sample_norms.hpp"

namespace lockstep::nn {

/// The options of `GroupNorm`.
struct GroupNormOptions {
  double eps = 1e-5;   ///< Is added to the variance.
  bool affine = true;  ///< Whether the layer has a weight and a bias.
};

/// Normalises each group of channels separately in each sample. The input is [N, C, ...]. `groups`
/// must divide `channels`. Sharding rule: per sample.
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

  /// `num_groups`, `num_channels` and `options` are the constructor's arguments.
  std::int64_t num_groups;
  std::int64_t num_channels;
  GroupNormOptions options;
  /// `weight` and `bias` are [C], and start as ones and zeros. Without `affine` they are undefined.
  Parameter<T> weight;
  Parameter<T> bias;
  LOCKSTEP_MODULE(weight, bias)
};

/// The options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;               ///< Is added to the variance.
  bool elementwise_affine = true;  ///< Whether the layer has a weight and a bias.
  bool bias = true;                ///< False leaves out the bias alone.
};

/// Normalises over the last dimensions of the input, which must have the sizes `normalized_shape`.
/// Sharding rule: per sample.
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

  /// `normalized_shape` and `options` are the constructor's arguments.
  Shape normalized_shape;
  LayerNormOptions options;
  /// `weight` and `bias` have that shape, and start as ones and zeros. The options may leave them
  /// undefined.
  Parameter<T> weight;
  Parameter<T> bias;
  LOCKSTEP_MODULE(weight, bias)
};

/// The options of `RMSNorm`.
struct RMSNormOptions {
  std::optional<double> eps{};  ///< By default the machine epsilon of T, or of float if narrower.
  bool elementwise_affine = true;  ///< Whether the layer has a weight.
};

/// Divides by the root of the mean square over the last dimensions of the input, which must have
/// the sizes `normalized_shape`. Sharding rule: per sample.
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

  /// `normalized_shape` and `options` are the constructor's arguments.
  Shape normalized_shape;
  RMSNormOptions options;
  Parameter<T> weight;  ///< Has that shape and starts as ones, unless it is left undefined.
  LOCKSTEP_MODULE(weight)
};

}  // namespace lockstep::nn
