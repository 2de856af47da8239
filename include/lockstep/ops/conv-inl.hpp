#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/conv.hpp"
#include "lockstep/ops/conv_passes.hpp"
#include "lockstep/ops/pad.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void check_conv_geometry(const char* operation, const ConvGeometry& geometry) {
  check_at_least(operation, "stride", geometry.stride, 1);
  check_at_least(operation, "padding", geometry.padding, 0);
  check_at_least(operation, "dilation", geometry.dilation, 1);
  check_at_least(operation, "groups", geometry.groups, 1);
}

/// Makes the checks that plain and transposed convolutions have in common.
inline void check_conv_arguments(const char* operation, const Var& x, const Var& weight,
                                 const Var& bias, const ConvGeometry& geometry, int spatial) {
  check_same_device(operation, {{"input", x}, {"weight", weight}, {"bias", bias}});
  check_conv_geometry(operation, geometry);
  const Shape& filters = weight.shape();
  if (filters.dims() != spatial + 2 || filters.product(2, filters.dims()) == 0) {
    fail<ShapeError>(operation, ": the weight has shape ", filters, "; it needs two dimensions of ",
                     "channels, then ", spatial, " for a kernel that is not empty");
  }
  if (filters[0] % geometry.groups != 0) {
    fail<ShapeError>(operation, ": the weight, of shape ", filters, ", cannot be split into ",
                     geometry.groups, " groups; its first size must be a multiple of groups");
  }
}

inline void check_input_channels(const char* operation, const Var& x, const Var& weight,
                                 std::int64_t expected, std::int64_t groups) {
  const std::int64_t channels = x.shape()[x.dims() - weight.dims() + 1];
  if (channels == expected) return;
  fail<ShapeError>(
      operation, ": the input, of shape ", x.shape(), ", has ", channels,
      " channels but a weight of shape ", weight.shape(),
      groups > 1 ? concat(" in ", groups, " groups") : "", " takes ", expected,
      "; channels come before the image's size, so permute images that have them last");
}

inline Sharding conv_sharding(const char* operation, const Var& x, const Var& weight,
                              const Var& bias, std::int64_t groups) {
  if (!tracks_sharding()) return {};
  const int channel_dim = x.dims() - weight.dims() + 1;
  const auto is_sharded_along = [](const Var& value, int dim) {
    return value.sharding().kind == Sharding::shard && value.sharding().dim == dim &&
           value.sharding().is_regular && value.sharding().stretches == 1;
  };
  // A program can give each sample its own filters by folding the batch into the channels, with one
  // or more groups per sample. The weight is then sharded too, and the result is sharded like `x`.
  const std::int64_t samples = sharded_replica()->batch.size;
  if (is_sharded_along(x, channel_dim) && is_sharded_along(weight, 0) &&
      (!bias.defined() || is_sharded_along(bias, 0)) && samples > 0 && groups % samples == 0) {
    return x.sharding();
  }
  return layer_sharding(operation, x, channel_dim, !bias.defined(), {weight, bias});
}

inline Shape convolved_shape(const char* operation, const Shape& images, const Shape& filters,
                             const ConvGeometry& geometry) {
  const auto positions = [&](std::int64_t Pair::* side) {
    const std::int64_t room = image_size(images).*side + 2 * geometry.padding.*side -
                              window_span(image_size(filters).*side, geometry.dilation.*side);
    if (room < 0) {
      fail<ShapeError>(operation, ": a kernel of ", image_size(filters), " with dilation ",
                       geometry.dilation, " does not fit an image of ", image_size(images),
                       " with padding ", geometry.padding, "; use a larger input or more padding");
    }
    return room / geometry.stride.*side + 1;
  };
  return {images[0], filters[0], positions(&Pair::height), positions(&Pair::width)};
}

LOCKSTEP_INLINE Var convolution(int spatial, const Var& x, const Var& weight, const Var& bias,
                                const ConvGeometry& geometry, bool relu) {
  const char* name = spatial == 1 ? "conv1d" : "conv2d";
  const bool is_batch = has_batch_dim(name, x, spatial);
  check_conv_arguments(name, x, weight, bias, geometry, spatial);
  check_input_channels(name, x, weight, weight.shape()[1] * geometry.groups, geometry.groups);
  check_one_per_channel(name, "the bias", bias, weight.shape()[0]);
  Sharding sharding = conv_sharding(name, x, weight, bias, geometry.groups);
  if (relu && sharding.kind == Sharding::partial) sharding = sharding.mixed_by(name);

  const Composite steps(name);
  Var images = is_batch ? x : unsqueeze(x, 0);
  if (spatial == 1) images = unsqueeze(images, 2);
  const Var filters = spatial == 1 ? unsqueeze(weight, 2) : weight;
  const Shape shape = convolved_shape(name, images.shape(), filters.shape(), geometry);
  Var result = conv_forward(images, filters, bias, shape, geometry, relu);
  if (spatial == 1) result = without_dim(result, 2);
  if (!is_batch) result = without_dim(result, 0);
  return with_sharding(std::move(result), sharding);
}

/// Checks `output_padding`, and returns the height and width of a transposed convolution's result.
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

LOCKSTEP_INLINE Var conv_transpose2d(const Var& x, const Var& weight, const Var& bias,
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
  // The kernel needs its input in exactly the shape that a convolution of the result would have, so
  // an `output_padding` of a whole stride or more is matched with rows and columns of zeros.
  const Pair extra(output_padding.height / geometry.stride.height,
                   output_padding.width / geometry.stride.width);
  const Var images = padded_images(is_batch ? x : unsqueeze(x, 0), 0, extra);
  Var result = conv_backward_data(images, weight,
                                  {images.shape()[0], channels, size.height, size.width}, geometry);
  if (bias.defined()) result = add(result, reshape(bias, {channels, 1, 1}));
  return with_sharding(is_batch ? std::move(result) : without_dim(result, 0), sharding);
}

}  // namespace lockstep::detail
