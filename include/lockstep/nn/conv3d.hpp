#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/nn/conv_options.hpp"
#include "lockstep/ops/spatial.hpp"

namespace lockstep {
namespace nn {

/// Like `ConvPadding`, with one number or three.
struct ConvPadding3d : Shape {
  template <std::integral Integer>
  ConvPadding3d(Integer all) : Shape(all) {}
  ConvPadding3d(std::int64_t depth, std::int64_t height, std::int64_t width)
      : Shape{depth, height, width} {}
  ConvPadding3d(const Shape& amounts = 0) : Shape(amounts) {}
  template <std::convertible_to<std::string_view> Text>
  ConvPadding3d(const Text& rule) : Shape(0), is_same(ConvPadding(rule).is_same) {}

  bool is_same = false;  ///< Whether it was made from "same".
};

/// The options of `Conv3d`. A size is one number, or {depth, height, width}.
struct Conv3dOptions {
  Shape stride = 1;  ///< The distance between two windows.
  /// Is added on both sides. It may also be "valid", or with a stride of 1 "same".
  ConvPadding3d padding{};
  Shape dilation = 1;       ///< The distance between a window's elements.
  std::int64_t groups = 1;  ///< Splits the channels into this many separate convolutions.
  bool bias = true;         ///< Whether the layer has a bias.
  std::string padding_mode = "zeros";  ///< Or "reflect", "replicate" or "circular".
  bool relu = false;  ///< Fuses a ReLU into the convolution, as in `LinearOptions`.
};

/// Applies `conv3d` to [N, C, D, H, W] or [C, D, H, W], with `inputs` channels in and `outputs`
/// out. `kernel` is one number, or three. Sharding rule: per sample.
template <Floating T = float>
class Conv3d {
 public:
  Conv3d(std::int64_t inputs, std::int64_t outputs, const Shape& kernel,
         const Conv3dOptions& settings = {})
      : in_channels(inputs), out_channels(outputs), kernel_size(kernel), options(settings) {
    Shape shape = detail::check_conv_layer("Conv3d", 3, inputs, outputs, kernel, geometry());
    padding_rule().check("Conv3d", geometry());
    shape.insert(0, inputs / options.groups);
    shape.insert(0, outputs);
    weight = detail::filter_parameter<T>(shape);
    if (options.bias) bias = detail::uniform_parameter<T>(outputs, shape.product(1, 5));
  }

  Tensor<T> forward(const Tensor<T>& x) const { return apply(x, options.relu); }
  Tensor<T> forward_with_relu(const Tensor<T>& x) const { return apply(x, true); }

  std::string extra_repr() const {
    using detail::setting;
    using detail::sides;
    return detail::concat(
        in_channels, ", ", out_channels, ", kernel_size=", sides(kernel_size),
        setting("stride", sides(options.stride), "1"),
        setting("padding", options.padding.is_same ? "same" : sides(options.padding), "0"),
        setting("dilation", sides(options.dilation), "1"), setting("groups", options.groups, 1),
        setting("bias", bias.defined(), true),
        setting("padding_mode", options.padding_mode, "zeros"),
        setting("relu", options.relu, false));
  }

  /// `in_channels`, `out_channels`, `kernel_size` and `options` are the constructor's arguments.
  std::int64_t in_channels;
  std::int64_t out_channels;
  Shape kernel_size;
  Conv3dOptions options;
  Parameter<T> weight;  ///< [out_channels, in_channels / groups, kernel_size...], channels-last.
  Parameter<T> bias;    ///< [out_channels], or undefined without `bias`.
  LOCKSTEP_MODULE(weight, bias)

 private:
  detail::ConvGeometry geometry() const {
    return detail::conv_geometry("Conv3d", 3, options.stride, options.padding, options.dilation,
                                 options.groups);
  }
  detail::PaddingRule padding_rule() const {
    return {options.padding.is_same, options.padding_mode};
  }
  Tensor<T> apply(const Tensor<T>& x, bool relu) const {
    using detail::var;
    return detail::typed<T>(detail::padded_convolution(3, var(x), var(weight), var(bias),
                                                       geometry(), padding_rule(), relu));
  }
};

}  // namespace nn

template <class T>
inline constexpr bool detail::fuses_relu<nn::Conv3d<T>> = true;

}  // namespace lockstep
