#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/linear.hpp"

namespace lockstep {
namespace nn {

/// The options of `Linear`.
struct LinearOptions {
  bool bias = true;  ///< Whether the layer has a bias.
  /// Fuses a ReLU into the matrix product, as a `Sequential` does by itself. On a GPU that saves a
  /// pass over memory only in bfloat16 or under `AllowTF32`, and not under `DetectAnomaly`. See
  /// docs/gpu-engines.md#bias-and-relu.
  bool relu = false;
};

/// Maps [..., in_features] to [..., out_features]. It applies `linear`, with parameters that start
/// uniformly within `1 / sqrt(in_features)` of 0. Sharding rule: per sample.
template <Floating T = float>
class Linear {
 public:
  Linear(std::int64_t inputs, std::int64_t outputs, const LinearOptions& settings = {})
      : in_features(inputs), out_features(outputs), options(settings) {
    detail::check_layer_size("Linear", "in_features", inputs);
    detail::check_layer_size("Linear", "out_features", outputs);
    weight = detail::uniform_parameter<T>({outputs, inputs}, inputs);
    if (options.bias) bias = detail::uniform_parameter<T>(outputs, inputs);
  }

  Tensor<T> forward(const Tensor<T>& x) const { return apply(x, options.relu); }
  Tensor<T> forward_with_relu(const Tensor<T>& x) const { return apply(x, true); }

  std::string extra_repr() const {
    return detail::concat(in_features, ", ", out_features,
                          detail::setting("bias", bias.defined(), true),
                          detail::setting("relu", options.relu, false));
  }

  /// `in_features`, `out_features` and `options` are the constructor's arguments.
  std::int64_t in_features;
  std::int64_t out_features;
  LinearOptions options;
  Parameter<T> weight;  ///< [out_features, in_features]
  Parameter<T> bias;    ///< [out_features], or undefined without `bias`.
  LOCKSTEP_MODULE(weight, bias)

 private:
  Tensor<T> apply(const Tensor<T>& x, bool relu) const {
    using detail::var;
    return detail::typed<T>(detail::linear(var(x), var(weight), var(bias), relu));
  }
};

}  // namespace nn

template <class T>
inline constexpr bool detail::fuses_relu<nn::Linear<T>> = true;

}  // namespace lockstep
