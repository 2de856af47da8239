#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/instance_norm.hpp"

namespace lockstep {
namespace nn {

/// The options of `InstanceNorm1d`, `InstanceNorm2d` and `InstanceNorm3d`.
struct InstanceNormOptions {
  double eps = 1e-5;      ///< Is added to the variance.
  double momentum = 0.1;  ///< The new batch's weight in the running statistics, from 0 to 1.
  bool affine = false;    ///< Whether the layer has a weight and a bias.
  bool track_running_stats = false;  ///< Evaluation then uses the running statistics.
  bool bias = true;                  ///< Whether an affine layer has a bias.
};

}  // namespace nn

namespace detail {

/// `Layer` is the derived class, which holds the training flag.
template <class Layer, Floating T, int Spatial>
class InstanceNorm {
 public:
  InstanceNorm(std::int64_t features, const nn::InstanceNormOptions& settings)
      : num_features(features), options(settings) {
    check_layer_size(name, "num_features", features);
    check_momentum(name, options.momentum);
    if (options.affine) weight = ones<T>(features);
    if (options.affine && options.bias) bias = zeros<T>(features);
    if (options.track_running_stats) {
      running_mean = zeros<Wide<T>>(features);
      running_var = ones<Wide<T>>(features);
      num_batches_tracked = zeros<std::int64_t>({});
    }
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    const bool trains = static_cast<const Layer&>(*this).is_training();
    const BatchNormArguments in{var(running_mean),
                                var(running_var),
                                var(weight),
                                var(bias),
                                trains || !running_mean.defined(),
                                options.momentum,
                                options.eps};
    return typed<T>(instance_norm_over(name, Spatial, var(x), in));
  }

  std::string extra_repr() const {
    return concat(num_features, setting("eps", options.eps, 1e-5),
                  setting("momentum", options.momentum, 0.1),
                  setting("affine", options.affine, false),
                  setting("track_running_stats", options.track_running_stats, false),
                  setting("bias", options.bias, true));
  }

  std::int64_t num_features;        ///< The number of channels.
  nn::InstanceNormOptions options;  ///< As given to the constructor.
  /// `weight` and `bias` are [C], and start as ones and zeros. Without `affine` they are undefined.
  Parameter<T> weight;
  Parameter<T> bias;
  /// `running_mean` and `running_var` are [C], or undefined without `track_running_stats`.
  Buffer<Wide<T>> running_mean;
  Buffer<Wide<T>> running_var;
  Buffer<std::int64_t> num_batches_tracked;  ///< As in PyTorch, it is saved but never counts.

  void lockstep_list(Inventory& inventory, const std::string& prefix) {
    inventory.add_members(prefix, "weight, bias, running_mean, running_var, num_batches_tracked",
                          weight, bias, running_mean, running_var, num_batches_tracked);
  }
  Listed<Parameter<T>> lockstep_listed() const { return {}; }

 private:
  static constexpr const char* name = Spatial == 1   ? "InstanceNorm1d"
                                      : Spatial == 2 ? "InstanceNorm2d"
                                                     : "InstanceNorm3d";
};

}  // namespace detail

namespace nn {

/// Normalises each channel of each sample of [N, C, L] or [C, L] by itself. Running statistics, if
/// it keeps them, are those of the whole batch, however the batch is split among replicas. Updating
/// them is a collective.
template <Floating T = float>
struct InstanceNorm1d : detail::InstanceNorm<InstanceNorm1d<T>, T, 1> {
  explicit InstanceNorm1d(std::int64_t features, const InstanceNormOptions& settings = {})
      : detail::InstanceNorm<InstanceNorm1d<T>, T, 1>(features, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Like `InstanceNorm1d`, for [N, C, H, W] or [C, H, W].
template <Floating T = float>
struct InstanceNorm2d : detail::InstanceNorm<InstanceNorm2d<T>, T, 2> {
  explicit InstanceNorm2d(std::int64_t features, const InstanceNormOptions& settings = {})
      : detail::InstanceNorm<InstanceNorm2d<T>, T, 2>(features, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Like `InstanceNorm1d`, for [N, C, D, H, W] or [C, D, H, W].
template <Floating T = float>
struct InstanceNorm3d : detail::InstanceNorm<InstanceNorm3d<T>, T, 3> {
  explicit InstanceNorm3d(std::int64_t features, const InstanceNormOptions& settings = {})
      : detail::InstanceNorm<InstanceNorm3d<T>, T, 3>(features, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

}  // namespace nn
}  // namespace lockstep
