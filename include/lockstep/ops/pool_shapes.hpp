#pragma once

#include <cstdint>

#include "lockstep/ops/layer_checks.hpp"

namespace lockstep::detail {

inline PoolGeometry pool_geometry(Pair kernel, Pair stride, Pair padding, Pair dilation = 1) {
  return {kernel, stride == Pair() ? kernel : stride, padding, dilation};
}

/// Checks the geometry against images of `shape`, and gives the result's shape.
inline Shape pooled_shape(const char* operation, Shape shape, const PoolGeometry& geometry,
                          bool ceil_mode) {
  check_at_least(operation, "kernel_size", geometry.kernel, 1);
  check_at_least(operation, "stride", geometry.stride, 1);
  check_at_least(operation, "padding", geometry.padding, 0);
  check_at_least(operation, "dilation", geometry.dilation, 1);
  const Pair image = image_size(shape);
  const auto windows = [&](std::int64_t Pair::* side) {
    const std::int64_t padding = geometry.padding.*side;
    const std::int64_t stride = geometry.stride.*side;
    if (2 * padding > geometry.kernel.*side) {
      fail<ShapeError>(operation, ": padding ", geometry.padding, " is more than half of ",
                       "kernel_size ", geometry.kernel, "; pad the input with pad() instead");
    }
    const std::int64_t span = window_span(geometry.kernel.*side, geometry.dilation.*side);
    const std::int64_t room = image.*side + 2 * padding - span + (ceil_mode ? stride - 1 : 0);
    if (room < 0 || image.*side == 0) {
      fail<ShapeError>(operation, ": a window of ", geometry.kernel, " with dilation ",
                       geometry.dilation, " does not fit an image of ", image, " with padding ",
                       geometry.padding, "; use a larger input or a smaller kernel_size");
    }
    // A last window must start before the far padding.
    const std::int64_t last = room / stride;
    return ceil_mode && last * stride >= image.*side + padding ? last : last + 1;
  };
  shape[2] = windows(&Pair::height);
  shape[3] = windows(&Pair::width);
  return shape;
}

/// Applies `function`, which takes [N, C, H, W] and treats each channel of each image on its own,
/// to such images or to a single one.
template <class Function>
Var on_planes(const char* operation, const Var& x, bool is_linear, const Function& function) {
  const bool is_batch = has_batch_dim(operation, x, 2);
  const Sharding sharding = layer_sharding(operation, x, x.dims() - 2, is_linear);
  const Composite steps(operation);
  return with_sharding(is_batch ? function(x) : without_dim(function(unsqueeze(x, 0)), 0),
                       sharding);
}

}  // namespace lockstep::detail
