#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/pooling.hpp"

namespace lockstep::nn {

struct MaxPool2dOptions {
  Pair stride{};  ///< Defaults to the kernel size.
  Pair padding = 0;
  Pair dilation = 1;
  bool ceil_mode = false;
};

struct MaxPool2d {
  explicit MaxPool2d(Pair kernel, const MaxPool2dOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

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

struct AvgPool2dOptions {
  Pair stride{};  ///< Defaults to the kernel size.
  Pair padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
};

struct AvgPool2d {
  explicit AvgPool2d(Pair kernel, const AvgPool2dOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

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

struct AdaptiveAvgPool2d {
  explicit AdaptiveAvgPool2d(Pair size) : output_size(size) {}

  Pair output_size;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return adaptive_avg_pool2d(x, output_size);
  }
  std::string extra_repr() const { return detail::concat("output_size=", output_size); }
};

}  // namespace lockstep::nn
