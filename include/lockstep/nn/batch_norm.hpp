#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/batch_norm.hpp"

namespace lockstep {
namespace nn {

/// The options of `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
struct BatchNormOptions {
  double eps = 1e-5;  ///< Is added to the variance.
  /// The new batch's weight in the running statistics, from 0 to 1. `std::nullopt` gives a
  /// cumulative average, for which each call in training waits for the device.
  std::optional<double> momentum = 0.1;
  bool affine = true;  ///< Whether the layer has a weight and a bias.
  /// Keeps running statistics for evaluation. Without them it always uses the batch's.
  bool track_running_stats = true;
  /// Applies a ReLU last, in the same pass over memory. A second argument to the call is added
  /// before it.
  bool relu = false;
  /// In a process group, normalises with the statistics of each process's own rows. That saves two
  /// collectives in each step, but the result then depends on the number of processes. Evaluation
  /// and checkpoints use the first process's running statistics. See docs/multi-node.md#batch-norm.
  bool per_process = false;
};

}  // namespace nn

namespace detail {

/// Implements `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`. `Layer` is the derived class,
/// which holds the training flag.
template <class Layer, Floating T, int Spatial>
class BatchNorm {
 public:
  BatchNorm(std::int64_t features, const nn::BatchNormOptions& settings)
      : num_features(features), options(settings) {
    check_layer_size(name, "num_features", features);
    if (options.momentum) check_momentum(name, *options.momentum);
    if (options.affine) {
      weight = ones<T>(features);
      bias = zeros<T>(features);
    }
    if (options.track_running_stats) {
      running_mean = zeros<Wide<T>>(features);
      running_var = ones<Wide<T>>(features);
      num_batches_tracked = zeros<std::int64_t>({});
    }
  }

  /// Gives the shape of `x`, channels-last in memory. If `residual` is given, it has that shape
  /// too, and is added before the ReLU, in the same pass over memory.
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& residual = {}) const {
    return apply(x, residual, options.relu);
  }
  Tensor<T> forward_with_relu(const Tensor<T>& x) const { return apply(x, {}, true); }

  std::string extra_repr() const {
    return concat(
        num_features, setting("eps", options.eps, 1e-5),
        options.momentum ? setting("momentum", *options.momentum, 0.1) : ", momentum=none",
        setting("affine", options.affine, true),
        setting("track_running_stats", options.track_running_stats, true),
        setting("relu", options.relu, false), setting("per_process", options.per_process, false));
  }

  std::int64_t num_features;     ///< The number of channels.
  nn::BatchNormOptions options;  ///< As given to the constructor.
  /// `weight` and `bias` are [C], and start as ones and zeros. Without `affine` they are undefined.
  Parameter<T> weight;
  Parameter<T> bias;
  /// `running_mean` and `running_var` are [C], or undefined without `track_running_stats`.
  Buffer<Wide<T>> running_mean;
  Buffer<Wide<T>> running_var;
  Buffer<std::int64_t> num_batches_tracked;  ///< Counts the calls in training.

  void lockstep_list(Inventory& inventory, const std::string& prefix) {
    inventory.add_members(prefix, "weight, bias, running_mean, running_var, num_batches_tracked",
                          weight, bias, running_mean, running_var, num_batches_tracked);
  }
  Listed<Parameter<T>> lockstep_listed() const { return {}; }

 private:
  static constexpr const char* name = Spatial == 1   ? "BatchNorm1d"
                                      : Spatial == 2 ? "BatchNorm2d"
                                                     : "BatchNorm3d";

  bool trains() const { return static_cast<const Layer&>(*this).is_training(); }

  Tensor<T> apply(const Tensor<T>& x, const Tensor<T>& residual, bool relu) const {
    check_input(var(x).shape());
    return typed<T>(
        batch_norm(var(x), {.running_mean = var(running_mean),
                            .running_var = var(running_var),
                            .weight = var(weight),
                            .bias = var(bias),
                            .training = trains() || !running_mean.defined(),
                            .momentum = momentum(),
                            .eps = options.eps,
                            .batches_seen = var(num_batches_tracked),
                            .residual = var(residual),
                            .relu = relu,
                            .scope = options.per_process ? CommScope::process : CommScope::world}));
  }

  void check_input(const Shape& shape) const {
    const bool has_dims = shape.dims() == Spatial + 2 || (Spatial == 1 && shape.dims() == 2);
    if (has_dims && shape[1] == num_features) return;
    fail<ShapeError>(name, ": the input has shape ", shape, "; give [batch, ", num_features,
                     Spatial == 1   ? concat("] or [batch, ", num_features, ", length]")
                     : Spatial == 2 ? ", height, width]"
                                    : ", depth, height, width]");
  }

  /// Returns this batch's weight in the running statistics. For a cumulative average the host waits
  /// for the device, because the number of batches is stored there.
  double momentum() const {
    if (options.momentum) return *options.momentum;
    if (!trains() || !num_batches_tracked.defined()) return 0;
    return 1 / static_cast<double>(num_batches_tracked.item() + 1);
  }
};

}  // namespace detail

namespace nn {

/// Normalises each channel of [N, C] or [N, C, L] with the statistics of the whole batch, however
/// the batch is split among replicas. In training it is therefore a collective, as PyTorch's
/// `SyncBatchNorm` is. In evaluation it uses the running statistics.
template <Floating T = float>
struct BatchNorm1d : detail::BatchNorm<BatchNorm1d<T>, T, 1> {
  explicit BatchNorm1d(std::int64_t features, const BatchNormOptions& settings = {})
      : detail::BatchNorm<BatchNorm1d<T>, T, 1>(features, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Normalises each channel of [N, C, H, W], as `BatchNorm1d` does.
template <Floating T = float>
struct BatchNorm2d : detail::BatchNorm<BatchNorm2d<T>, T, 2> {
  explicit BatchNorm2d(std::int64_t features, const BatchNormOptions& settings = {})
      : detail::BatchNorm<BatchNorm2d<T>, T, 2>(features, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Normalises each channel of [N, C, D, H, W], as `BatchNorm1d` does.
template <Floating T = float>
struct BatchNorm3d : detail::BatchNorm<BatchNorm3d<T>, T, 3> {
  explicit BatchNorm3d(std::int64_t features, const BatchNormOptions& settings = {})
      : detail::BatchNorm<BatchNorm3d<T>, T, 3>(features, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

}  // namespace nn

template <class T>
inline constexpr bool detail::fuses_relu<nn::BatchNorm1d<T>> = true;
template <class T>
inline constexpr bool detail::fuses_relu<nn::BatchNorm2d<T>> = true;
template <class T>
inline constexpr bool detail::fuses_relu<nn::BatchNorm3d<T>> = true;

}  // namespace lockstep
