#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/conv.hpp"
#include "lockstep/ops/pad.hpp"

namespace lockstep {
namespace detail {

inline Pair transposed_size(Pair image, Pair kernel, const ConvGeometry& geometry,
                            Pair output_padding) {
  constexpr const char* name = "conv_transpose2d";
  check_at_least(name, "output_padding", output_padding, 0);
  const auto length = [&](std::int64_t Pair::* side) {
    if (output_padding.*side >= std::max(geometry.stride.*side, geometry.dilation.*side)) {
      fail<ShapeError>(name, ": output_padding is ", output_padding, "; it must be less than the ",
                       "stride, ", geometry.stride, ", or the dilation, ", geometry.dilation);
    }
    const std::int64_t size =
        (image.*side - 1) * geometry.stride.*side - 2 * geometry.padding.*side +
        window_span(kernel.*side, geometry.dilation.*side) + output_padding.*side;
    if (size < 1 || image.*side < 1) {
      fail<ShapeError>(name, ": an image of ", image, " with a kernel of ", kernel, " and padding ",
                       geometry.padding, " leaves no pixels; use a larger input or less padding");
    }
    return size;
  };
  return {length(&Pair::height), length(&Pair::width)};
}

LOCKSTEP_ENTRY Var conv_transpose2d(const Var& x, const Var& weight, const Var& bias,
                                    const ConvGeometry& geometry, Pair output_padding) {
  constexpr const char* name = "conv_transpose2d";
  const bool is_batch = has_batch_dim(name, x, 2);
  check_conv_arguments(name, x, weight, bias, geometry, 2);
  check_input_channels(name, x, weight, weight.shape()[0], geometry.groups);
  const std::int64_t channels = weight.shape()[1] * geometry.groups;
  check_one_per_channel(name, "the bias", bias, channels);
  const Pair size =
      transposed_size(image_size(x.shape()), image_size(weight.shape()), geometry, output_padding);
  const Sharding sharding = conv_sharding(name, x, weight, bias, geometry.groups);

  const Composite steps(name);
  // The kernels want the exact shape that a convolution of the result would have.
  const Pair extra(output_padding.height / geometry.stride.height,
                   output_padding.width / geometry.stride.width);
  const Var images = padded_images(is_batch ? x : unsqueeze(x, 0), 0, extra);
  Var result = conv_backward_data(images, weight,
                                  {images.shape()[0], channels, size.height, size.width}, geometry);
  if (bias.defined()) result = add(result, reshape(bias, {channels, 1, 1}));
  return with_sharding(is_batch ? std::move(result) : without_dim(result, 0), sharding);
}

}  // namespace detail

/// The adjoint of `conv2d`, with a weight [C, K / groups, R, S]. `output_padding` adds rows and
/// columns on one side, to choose among the sizes that `conv2d` maps to the input's.
template <Floating T>
Tensor<T> conv_transpose2d(const Tensor<T>& x, const Tensor<T>& weight,
                           const detail::OptionalTensor<T>& bias = {}, Pair stride = 1,
                           Pair padding = 0, Pair output_padding = 0, std::int64_t groups = 1,
                           Pair dilation = 1) {
  using detail::var;
  return detail::typed<T>(detail::conv_transpose2d(
      var(x), var(weight), var(bias), {stride, padding, dilation, groups}, output_padding));
}

}  // namespace lockstep
