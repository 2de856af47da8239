#pragma once

#include <cstdint>

#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/ops/spatial.hpp"

// The checks and the sharding rule of convolutions.
namespace lockstep::detail {

/// A geometry as a size for each of the last `spatial` dimensions.
struct ConvSides {
  Shape stride;
  Shape padding;
  Shape dilation;

  ConvSides(int spatial, const ConvGeometry& g)
      : stride(last_sizes({g.depth_stride, g.stride.height, g.stride.width}, spatial)),
        padding(last_sizes({g.depth_padding, g.padding.height, g.padding.width}, spatial)),
        dilation(last_sizes({g.depth_dilation, g.dilation.height, g.dilation.width}, spatial)) {}
};

inline const char* conv_name(int spatial) {
  return spatial == 1 ? "conv1d" : spatial == 2 ? "conv2d" : "conv3d";
}

inline void check_conv_geometry(const char* operation, const ConvGeometry& geometry) {
  const ConvSides given(3, geometry);
  per_dimension(operation, "stride", given.stride, 3, 1);
  per_dimension(operation, "padding", given.padding, 3, 0);
  per_dimension(operation, "dilation", given.dilation, 3, 1);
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

}  // namespace lockstep::detail
