#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/conv_options.hpp"
#include "lockstep/ops/spatial.hpp"

namespace lockstep {
namespace nn {

/// The options of `ConvTranspose1d` and `ConvTranspose3d`. A size is one number, or one for each
/// spatial dimension.
struct ConvTransposeOptions {
  /// `stride`, `padding`, `output_padding`, `groups`, `bias` and `dilation` are as in
  /// `ConvTranspose2dOptions`.
  Shape stride = 1;
  Shape padding = 0;
  Shape output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Shape dilation = 1;
};

}  // namespace nn

namespace detail {

template <Floating T, int Spatial>
class ConvTranspose {
 public:
  ConvTranspose(std::int64_t inputs, std::int64_t outputs, const Shape& kernel,
                const nn::ConvTransposeOptions& settings)
      : in_channels(inputs), out_channels(outputs), kernel_size(kernel), options(settings) {
    Shape shape = check_conv_layer(name, Spatial, inputs, outputs, kernel, geometry());
    shape.insert(0, outputs / options.groups);
    shape.insert(0, inputs);
    weight = filter_parameter<T>(shape);
    if (options.bias) bias = uniform_parameter<T>(outputs, shape.product(1, shape.dims()));
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    return typed<T>(conv_transpose(Spatial, var(x), var(weight), var(bias), geometry(),
                                   options.output_padding));
  }

  std::string extra_repr() const {
    return concat(in_channels, ", ", out_channels, ", kernel_size=", sides(kernel_size),
                  setting("stride", sides(options.stride), "1"),
                  setting("padding", sides(options.padding), "0"),
                  setting("output_padding", sides(options.output_padding), "0"),
                  setting("groups", options.groups, 1), setting("bias", bias.defined(), true),
                  setting("dilation", sides(options.dilation), "1"));
  }

  /// `in_channels`, `out_channels`, `kernel_size` and `options` are the constructor's arguments.
  std::int64_t in_channels;
  std::int64_t out_channels;
  Shape kernel_size;
  nn::ConvTransposeOptions options;
  Parameter<T> weight;  ///< [in_channels, out_channels / groups, kernel_size...], channels-last.
  Parameter<T> bias;    ///< [out_channels], or undefined without `bias`.

 private:
  static constexpr const char* name = Spatial == 1 ? "ConvTranspose1d" : "ConvTranspose3d";

  ConvGeometry geometry() const {
    return conv_geometry(name, Spatial, options.stride, options.padding, options.dilation,
                         options.groups);
  }
};

}  // namespace detail

namespace nn {

/// Applies `conv_transpose1d` to an input of shape [N, C, L] or [C, L]. Sharding rule: per sample.
template <Floating T = float>
struct ConvTranspose1d : detail::ConvTranspose<T, 1> {
  ConvTranspose1d(std::int64_t inputs, std::int64_t outputs, const Shape& kernel,
                  const ConvTransposeOptions& settings = {})
      : detail::ConvTranspose<T, 1>(inputs, outputs, kernel, settings) {}

  using detail::ConvTranspose<T, 1>::weight;
  using detail::ConvTranspose<T, 1>::bias;
  LOCKSTEP_MODULE(weight, bias)
};

/// Applies `conv_transpose3d` to an input of shape [N, C, D, H, W] or [C, D, H, W]. Sharding rule:
/// per sample.
template <Floating T = float>
struct ConvTranspose3d : detail::ConvTranspose<T, 3> {
  ConvTranspose3d(std::int64_t inputs, std::int64_t outputs, const Shape& kernel,
                  const ConvTransposeOptions& settings = {})
      : detail::ConvTranspose<T, 3>(inputs, outputs, kernel, settings) {}

  using detail::ConvTranspose<T, 3>::weight;
  using detail::ConvTranspose<T, 3>::bias;
  LOCKSTEP_MODULE(weight, bias)
};

}  // namespace nn
}  // namespace lockstep
