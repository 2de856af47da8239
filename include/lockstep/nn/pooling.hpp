#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/pooling.hpp"

namespace lockstep::nn {

/// The options of `MaxPool2d`. A size is one number, or {height, width}.
struct MaxPool2dOptions {
  Pair stride{};           ///< The distance between two windows. It defaults to the kernel size.
  Pair padding = 0;        ///< Is added on both sides. It is at most half of the kernel size.
  Pair dilation = 1;       ///< The distance between a window's elements.
  bool ceil_mode = false;  ///< Rounds the output's size up, and so keeps a last, partial window.
};

/// Applies `max_pool2d` to [N, C, H, W] or [C, H, W]. Sharding rule: per sample.
/// ```cpp
/// ls::nn::MaxPool2d pool(3, {.stride = 2, .padding = 1});
/// ```
struct MaxPool2d {
  explicit MaxPool2d(Pair kernel, const MaxPool2dOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

  /// `kernel_size` and `options` are the constructor's arguments.
  Pair kernel_size;
  MaxPool2dOptions options;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return max_pool2d(x, kernel_size, options.stride, options.padding, options.dilation,
                      options.ceil_mode);
  }
  std::string extra_repr() const {
    using detail::setting;
    return detail::concat("kernel_size=", kernel_size, setting("stride", options.stride, {}),
                          setting("padding", options.padding, 0),
                          setting("dilation", options.dilation, 1),
                          setting("ceil_mode", options.ceil_mode, false));
  }
};

/// The options of `AvgPool2d`. A size is one number, or {height, width}.
struct AvgPool2dOptions {
  Pair stride{};           ///< The distance between two windows. It defaults to the kernel size.
  Pair padding = 0;        ///< Is added on both sides. It is at most half of the kernel size.
  bool ceil_mode = false;  ///< Rounds the output's size up, and so keeps a last, partial window.
  bool count_include_pad = true;                   ///< Counts the padding's zeros in each mean.
  std::optional<std::int64_t> divisor_override{};  ///< Divides each sum in place of the count.
};

/// Applies `avg_pool2d` to [N, C, H, W] or [C, H, W]. Sharding rule: per sample.
struct AvgPool2d {
  explicit AvgPool2d(Pair kernel, const AvgPool2dOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

  /// `kernel_size` and `options` are the constructor's arguments.
  Pair kernel_size;
  AvgPool2dOptions options;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return avg_pool2d(x, kernel_size, options.stride, options.padding, options.ceil_mode,
                      options.count_include_pad, options.divisor_override);
  }
  std::string extra_repr() const {
    using detail::setting;
    return detail::concat("kernel_size=", kernel_size, setting("stride", options.stride, {}),
                          setting("padding", options.padding, 0),
                          setting("ceil_mode", options.ceil_mode, false),
                          setting("count_include_pad", options.count_include_pad, true),
                          setting("divisor_override", options.divisor_override.value_or(0), 0));
  }
};

/// Applies `adaptive_avg_pool2d`. A size of 1 averages each channel. Sharding rule: per sample.
struct AdaptiveAvgPool2d {
  explicit AdaptiveAvgPool2d(Pair size) : output_size(size) {}

  Pair output_size;  ///< The output's height and width.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return adaptive_avg_pool2d(x, output_size);
  }
  std::string extra_repr() const { return detail::concat("output_size=", output_size); }
};

}  // namespace lockstep::nn
