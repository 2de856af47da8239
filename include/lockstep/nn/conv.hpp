#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "lockstep/nn/conv_options.hpp"
#include "lockstep/ops/conv.hpp"

// Convolutional layers. Their weights have PyTorch's shapes, but are channels-last in memory.
namespace lockstep {
namespace detail {

template <Floating T, int Spatial>
class Conv {
 public:
  /// An integer for `Conv1d`, and a `Pair` for `Conv2d`.
  using Size = std::conditional_t<Spatial == 1, std::int64_t, Pair>;
  /// `Conv1dOptions` or `Conv2dOptions`.
  using Options = std::conditional_t<Spatial == 1, nn::Conv1dOptions, nn::Conv2dOptions>;

  Conv(std::int64_t inputs, std::int64_t outputs, Size kernel, const Options& settings)
      : in_channels(inputs), out_channels(outputs), kernel_size(kernel), options(settings) {
    const char* name = Spatial == 1 ? "Conv1d" : "Conv2d";
    check_conv_layer(name, 2, inputs, outputs, {Pair(kernel).height, Pair(kernel).width},
                     geometry_of(options));
    padding_rule().check(name, geometry_of(options));
    Shape shape{outputs, inputs / options.groups, Pair(kernel).height};
    if (Spatial == 2) shape.push_back(Pair(kernel).width);
    weight = filter_parameter<T>(shape);
    if (options.bias) bias = uniform_parameter<T>(outputs, shape.product(1, shape.dims()));
  }

  Tensor<T> forward(const Tensor<T>& x) const { return apply(x, options.relu); }
  Tensor<T> forward_with_relu(const Tensor<T>& x) const { return apply(x, true); }

  std::string extra_repr() const {
    const std::string padding = options.padding.is_same ? ", padding=same"
                                : Spatial == 1 ? setting("padding", options.padding.width, 0)
                                               : setting<Pair>("padding", options.padding, 0);
    return concat(in_channels, ", ", out_channels, ", kernel_size=", kernel_size,
                  setting("stride", options.stride, 1), padding,
                  setting("dilation", options.dilation, 1), setting("groups", options.groups, 1),
                  setting("bias", bias.defined(), true),
                  setting("padding_mode", options.padding_mode, "zeros"),
                  setting("relu", options.relu, false));
  }

  /// `in_channels`, `out_channels`, `kernel_size` and `options` are the constructor's arguments.
  std::int64_t in_channels;
  std::int64_t out_channels;
  Size kernel_size;
  Options options;
  Parameter<T> weight;  ///< [out_channels, in_channels / groups, kernel_size...], channels-last.
  Parameter<T> bias;    ///< [out_channels], or undefined without `bias`.

  void lockstep_list(Inventory& inventory, const std::string& prefix) {
    inventory.add_members(prefix, "weight, bias", weight, bias);
  }
  Listed<Parameter<T>> lockstep_listed() const { return {}; }

 private:
  PaddingRule padding_rule() const { return {options.padding.is_same, options.padding_mode}; }
  Tensor<T> apply(const Tensor<T>& x, bool relu) const {
    return typed<T>(padded_convolution(Spatial, var(x), var(weight), var(bias),
                                       geometry_of(options), padding_rule(), relu));
  }
};

}  // namespace detail

namespace nn {

/// Applies `conv1d` to [N, C, L] or [C, L], with `inputs` channels in and `outputs` out.
/// Sharding rule: per sample.
template <Floating T = float>
struct Conv1d : detail::Conv<T, 1> {
  Conv1d(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel,
         const Conv1dOptions& settings = {})
      : detail::Conv<T, 1>(inputs, outputs, kernel, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Applies `conv2d` to [N, C, H, W] or [C, H, W], with `inputs` channels in and `outputs` out. The
/// parameters start as PyTorch's do. Sharding rule: per sample.
/// ```cpp
/// ls::nn::Conv2d<float> conv(3, 64, 3, {.padding = "same", .bias = false});
/// ```
template <Floating T = float>
struct Conv2d : detail::Conv<T, 2> {
  Conv2d(std::int64_t inputs, std::int64_t outputs, Pair kernel, const Conv2dOptions& settings = {})
      : detail::Conv<T, 2>(inputs, outputs, kernel, settings) {}

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Applies `conv_transpose2d` to [N, C, H, W] or [C, H, W], with `inputs` channels in and `outputs`
/// out. Sharding rule: per sample.
template <Floating T = float>
class ConvTranspose2d {
 public:
  ConvTranspose2d(std::int64_t inputs, std::int64_t outputs, Pair kernel,
                  const ConvTranspose2dOptions& settings = {})
      : in_channels(inputs), out_channels(outputs), kernel_size(kernel), options(settings) {
    detail::check_conv_layer("ConvTranspose2d", 2, inputs, outputs, {kernel.height, kernel.width},
                             detail::geometry_of(options));
    const Shape shape{inputs, outputs / options.groups, kernel.height, kernel.width};
    weight = detail::filter_parameter<T>(shape);
    if (options.bias) bias = detail::uniform_parameter<T>(outputs, shape.product(1, 4));
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    return conv_transpose2d(x, weight, bias, options.stride, options.padding,
                            options.output_padding, options.groups, options.dilation);
  }

  std::string extra_repr() const {
    using detail::setting;
    return detail::concat(
        in_channels, ", ", out_channels, ", kernel_size=", kernel_size,
        setting("stride", options.stride, 1), setting("padding", options.padding, 0),
        setting("output_padding", options.output_padding, 0), setting("groups", options.groups, 1),
        setting("bias", bias.defined(), true), setting("dilation", options.dilation, 1));
  }

  /// `in_channels`, `out_channels`, `kernel_size` and `options` are the constructor's arguments.
  std::int64_t in_channels;
  std::int64_t out_channels;
  Pair kernel_size;
  ConvTranspose2dOptions options;
  Parameter<T> weight;  ///< [in_channels, out_channels / groups, kernel_size...]
  Parameter<T> bias;    ///< [out_channels], or undefined without `bias`.
  LOCKSTEP_MODULE(weight, bias)
};

}  // namespace nn

template <class T>
inline constexpr bool detail::fuses_relu<nn::Conv1d<T>> = true;
template <class T>
inline constexpr bool detail::fuses_relu<nn::Conv2d<T>> = true;

}  // namespace lockstep
