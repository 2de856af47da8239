#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/conv_passes.hpp"

namespace lockstep {
namespace detail {

inline void check_conv_geometry(const char* operation, const ConvGeometry& geometry) {
  check_at_least(operation, "stride", geometry.stride, 1);
  check_at_least(operation, "padding", geometry.padding, 0);
  check_at_least(operation, "dilation", geometry.dilation, 1);
  check_at_least(operation, "groups", geometry.groups, 1);
}

/// What holds for transposed convolutions too.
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
  const auto has_rows = [](const Var& value, int dim) {
    return value.sharding().kind == Sharding::shard && value.sharding().dim == dim &&
           value.sharding().is_regular;
  };
  // Samples that have filters of their own are folded into the channels, a group or more each.
  const std::int64_t samples = sharded_replica()->batch.size;
  if (has_rows(x, channel_dim) && has_rows(weight, 0) && (!bias.defined() || has_rows(bias, 0)) &&
      samples > 0 && groups % samples == 0) {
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

/// Over one or two `spatial` dimensions. A signal is an image of height 1.
LOCKSTEP_ENTRY Var convolution(int spatial, const Var& x, const Var& weight, const Var& bias,
                               const ConvGeometry& geometry, bool relu = false) {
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

inline ConvGeometry signal_geometry(std::int64_t stride, std::int64_t padding,
                                    std::int64_t dilation, std::int64_t groups) {
  return {{1, stride}, {0, padding}, {1, dilation}, groups};
}

}  // namespace detail

/// Cross-correlates [N, C, H, W] or [C, H, W] with a weight [K, C / groups, R, S]. The result's
/// memory is channels-last; an argument whose memory is not, is copied.
template <Floating T>
Tensor<T> conv2d(const Tensor<T>& x, const Tensor<T>& weight,
                 const detail::OptionalTensor<T>& bias = {}, Pair stride = 1, Pair padding = 0,
                 Pair dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  return detail::typed<T>(
      detail::convolution(2, var(x), var(weight), var(bias), {stride, padding, dilation, groups}));
}

/// Likewise for [N, C, L] or [C, L], with a weight [K, C / groups, S].
template <Floating T>
Tensor<T> conv1d(const Tensor<T>& x, const Tensor<T>& weight,
                 const detail::OptionalTensor<T>& bias = {}, std::int64_t stride = 1,
                 std::int64_t padding = 0, std::int64_t dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  return detail::typed<T>(
      detail::convolution(1, var(x), var(weight), var(bias),
                          detail::signal_geometry(stride, padding, dilation, groups)));
}

}  // namespace lockstep
