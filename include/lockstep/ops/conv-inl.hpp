#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/ops/conv.hpp"
#include "lockstep/ops/conv_checks.hpp"
#include "lockstep/ops/conv_passes.hpp"
#include "lockstep/ops/pad.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ConvGeometry conv_geometry(const char* operation, int spatial, const Shape& stride,
                                           const Shape& padding, const Shape& dilation,
                                           std::int64_t groups) {
  // The least value is also the one for a dimension that the input lacks.
  const auto in_three = [&](const char* name, const Shape& given, std::int64_t least) {
    Shape sizes = per_dimension(operation, name, given, spatial, least);
    while (sizes.dims() < 3) sizes.insert(0, least);
    return sizes;
  };
  const Shape s = in_three("stride", stride, 1);
  const Shape p = in_three("padding", padding, 0);
  const Shape d = in_three("dilation", dilation, 1);
  return {{s[1], s[2]}, {p[1], p[2]}, {d[1], d[2]}, groups, s[0], p[0], d[0]};
}

/// Returns an input or a weight as the kernels take it: with a batch, and a signal as an image.
inline Var for_conv_kernel(Var x, int spatial) {
  if (x.dims() == spatial + 1) x = unsqueeze(x, 0);
  return spatial == 1 ? unsqueeze(x, 2) : x;
}

/// Returns the shape of the kernel's result, which has `channels` and these spatial `sizes`.
inline Shape kernel_result_shape(const Var& images, std::int64_t channels, Shape sizes) {
  if (sizes.dims() == 1) sizes.insert(0, 1);
  sizes.insert(0, channels);
  sizes.insert(0, images.shape()[0]);
  return sizes;
}

inline Var from_conv_kernel(Var y, int spatial, bool is_batch, const Sharding& sharding) {
  if (spatial == 1) y = without_dim(y, 2);
  if (!is_batch) y = without_dim(y, 0);
  return with_sharding(std::move(y), sharding);
}

inline Shape convolved_sizes(const char* operation, const Shape& image, const Shape& kernel,
                             const ConvSides& g) {
  Shape sizes = image;
  for (int d = 0; d < image.dims(); ++d) {
    const std::int64_t room = image[d] + 2 * g.padding[d] - window_span(kernel[d], g.dilation[d]);
    if (room < 0) {
      fail<ShapeError>(operation, ": a kernel of ", sides(kernel), " with dilation ",
                       sides(g.dilation), " does not fit an input of ", sides(image),
                       " with padding ", sides(g.padding), "; use a larger input or more padding");
    }
    sizes[d] = room / g.stride[d] + 1;
  }
  return sizes;
}

LOCKSTEP_INLINE Var convolution(int spatial, const Var& x, const Var& weight, const Var& bias,
                                const ConvGeometry& geometry, bool relu) {
  const char* name = conv_name(spatial);
  const bool is_batch = has_batch_dim(name, x, spatial);
  check_conv_arguments(name, x, weight, bias, geometry, spatial);
  check_input_channels(name, x, weight, weight.shape()[1] * geometry.groups, geometry.groups);
  check_one_per_channel(name, "the bias", bias, weight.shape()[0]);
  Sharding sharding = conv_sharding(name, x, weight, bias, geometry.groups);
  if (relu && sharding.kind == Sharding::partial) sharding = sharding.mixed_by(name);
  const Shape sizes = convolved_sizes(name, last_sizes(x.shape(), spatial),
                                      last_sizes(weight.shape(), spatial), {spatial, geometry});

  const Composite steps(name);
  const Var images = for_conv_kernel(x, spatial);
  Var result = conv_forward(images, for_conv_kernel(weight, spatial), bias,
                            kernel_result_shape(images, weight.shape()[0], sizes), geometry, relu);
  return from_conv_kernel(std::move(result), spatial, is_batch, sharding);
}

/// Checks `output_padding`, and returns the spatial sizes of a transposed convolution's result.
inline Shape transposed_sizes(const char* operation, const Shape& image, const Shape& kernel,
                              const ConvSides& g, const Shape& output_padding) {
  Shape sizes = image;
  for (int d = 0; d < image.dims(); ++d) {
    if (output_padding[d] >= std::max(g.stride[d], g.dilation[d])) {
      fail<ShapeError>(operation, ": output_padding is ", sides(output_padding),
                       "; it must be less than the stride, ", sides(g.stride),
                       ", or the dilation, ", sides(g.dilation));
    }
    sizes[d] = (image[d] - 1) * g.stride[d] - 2 * g.padding[d] +
               window_span(kernel[d], g.dilation[d]) + output_padding[d];
    if (sizes[d] < 1 || image[d] < 1) {
      fail<ShapeError>(operation, ": an input of ", sides(image), " with a kernel of ",
                       sides(kernel), " and padding ", sides(g.padding),
                       " leaves no pixels; use a larger input or less padding");
    }
  }
  return sizes;
}

LOCKSTEP_INLINE Var conv_transpose(int spatial, const Var& x, const Var& weight, const Var& bias,
                                   const ConvGeometry& geometry, const Shape& output_padding) {
  constexpr const char* names[] = {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};
  const char* name = names[spatial - 1];
  const bool is_batch = has_batch_dim(name, x, spatial);
  check_conv_arguments(name, x, weight, bias, geometry, spatial);
  check_input_channels(name, x, weight, weight.shape()[0], geometry.groups);
  const std::int64_t channels = weight.shape()[1] * geometry.groups;
  check_one_per_channel(name, "the bias", bias, channels);
  const ConvSides g(spatial, geometry);
  const Shape added = per_dimension(name, "output_padding", output_padding, spatial, 0);
  const Shape sizes = transposed_sizes(name, last_sizes(x.shape(), spatial),
                                       last_sizes(weight.shape(), spatial), g, added);
  const Sharding sharding = conv_sharding(name, x, weight, bias, geometry.groups);

  const Composite steps(name);
  // The kernel needs its input in exactly the shape that a convolution of the result would have, so
  // an `output_padding` of a whole stride or more is matched with zeros.
  Var images = for_conv_kernel(x, spatial);
  std::vector<std::int64_t> amounts;
  for (int d = spatial - 1; d >= 0; --d) amounts.insert(amounts.end(), {0, added[d] / g.stride[d]});
  if (std::ranges::max(amounts) > 0) images = pad(images, amounts, "constant", 0);
  Var result = conv_backward_data(images, for_conv_kernel(weight, spatial),
                                  kernel_result_shape(images, channels, sizes), geometry);
  Shape each = Shape::filled(result.dims() - 1, 1);
  each[0] = channels;
  if (bias.defined()) result = add(result, reshape(bias, each));
  return from_conv_kernel(std::move(result), spatial, is_batch, sharding);
}

}  // namespace lockstep::detail
