#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/grid_passes.hpp"
#include "lockstep/ops/grid_sample.hpp"
#include "lockstep/ops/slicing.hpp"
#include "lockstep/tensor/checks.hpp"

namespace lockstep::detail {

/// Returns the coordinates of `shape.numel()` pixels along one axis, like `prototype` in type and
/// device.
inline Var pixel_coordinates(const Shape& shape, bool align_corners, const Var& prototype) {
  const auto count = static_cast<double>(shape.numel());
  const double extent = std::max(align_corners ? count - 1 : count, 1.0);
  const Array values = empty_array(shape.numel(), prototype.dtype(), prototype.device());
  note_options(align_corners);
  values.queue().sequence(values, (1 - count) / extent, 2 / extent);
  return Var(relabelled(values, shape));
}

LOCKSTEP_INLINE Var affine_grid(const Var& theta, const Shape& size, bool align_corners) {
  constexpr const char* name = "affine_grid";
  const int axes = size.dims() - 2;
  if ((axes != 2 && axes != 3) || theta.shape() != Shape{size[0], axes, axes + 1}) {
    fail<ShapeError>(name, ": theta has shape ", theta.shape(), " and size is ", size,
                     "; give [N, 2, 3] with [N, C, H, W], or [N, 3, 4] with [N, C, D, H, W]");
  }
  checked_numel(name, size);
  const Sharding sharding = layer_sharding(name, theta, 1, true);
  const Composite steps(name);
  // A matrix product could run as TF32, which is too coarse for coordinates. So this adds one term
  // for each axis, and only the last sum has the size of the grid.
  const Var maps = widened(theta);
  Shape each = Shape::filled(size.dims(), 1);
  each[0] = size[0];
  each[1] = axes;
  Var grid = reshaped(name, select(maps, 2, axes), each);
  for (int d = 2; d < size.dims(); ++d) {
    Shape along = Shape::filled(size.dims(), 1);
    along[d] = size[d];
    const Var column = reshaped(name, select(maps, 2, size.dims() - 1 - d), each);
    grid = add(mul(column, pixel_coordinates(along, align_corners, maps)), grid);
  }
  grid = permuted(name, cast(grid, theta.dtype()),
                  axes == 2 ? Shape{0, 2, 3, 1} : Shape{0, 2, 3, 4, 1});
  return as_new_tensor(std::move(grid), sharding);
}

inline GridSampling checked_sampling(const Var& x, const Var& grid,
                                     const GridSampleOptions& options) {
  constexpr const char* name = "grid_sample";
  check_same_device(name, {{"input", x}, {"grid", grid}});
  const int axes = x.dims() - 2;
  if ((axes != 2 && axes != 3) || grid.dims() != x.dims() || grid.shape()[0] != x.shape()[0] ||
      grid.shape().back() != axes) {
    fail<ShapeError>(
        name, ": the input has shape ", x.shape(), " and the grid ", grid.shape(),
        "; give [N, C, H, W] with [N, h, w, 2], or [N, C, D, H, W] with [N, d, h, w, 3]");
  }
  const std::int64_t pixels = x.shape().product(2, x.dims());
  if (pixels < 1 || pixels > INT32_MAX) {
    fail<ShapeError>(name, ": the input, of shape ", x.shape(), ", has ", pixels,
                     " pixels in each channel; give from 1 to 2^31 - 1");
  }
  GridSampling sampling{.align_corners = options.align_corners, .axes = axes};
  for (int a = 0; a < axes; ++a)
    sampling.sizes[a] = static_cast<std::int32_t>(x.shape()[axes + 1 - a]);
  if (options.mode == "nearest") {
    sampling.mode = GridMode::nearest;
  } else if (options.mode == "bicubic" && axes == 2) {
    sampling.mode = GridMode::cubic;
  } else if (options.mode != "bilinear") {
    fail(name, ": there is no mode '", options.mode, "' for an input of shape ", x.shape(),
         "; use bilinear or nearest, or bicubic for 4 dimensions");
  }
  if (options.padding_mode == "border") {
    sampling.padding = GridPadding::border;
  } else if (options.padding_mode == "reflection") {
    sampling.padding = GridPadding::reflection;
  } else if (options.padding_mode != "zeros") {
    fail(name, ": there is no padding_mode '", options.padding_mode,
         "'; use zeros, border or reflection");
  }
  return sampling;
}

/// An element of the result depends on one channel of one image and on one point. So the rule is
/// that of an elementwise operation on [N, C, 1, 1] and [N, 1, h, w], and the rows may also be the
/// points at which shared images are read.
inline Sharding grid_sample_sharding(const Var& x, const Var& grid, const Shape& shape) {
  constexpr const char* name = "grid_sample";
  if (!tracks_sharding()) return {};
  View planes = x.array();
  for (int d = 2; d < x.dims(); ++d) {
    if (has_rows_along(x, d)) return x.sharding().mixed_by(name);
    planes.shape[d] = 1;
  }
  if (has_rows_along(grid, grid.dims() - 1)) return grid.sharding().mixed_by(name);
  View points = grid.array();
  points.shape.erase(grid.dims() - 1);
  points.strides.erase(grid.dims() - 1);
  points.shape.insert(1, 1);
  points.strides.insert(1, 0);
  const Sharding& own = grid.sharding();
  const Sharding moved = own.moved_to(own.dim > 0 ? own.dim + 1 : 0);
  return elementwise_sharding(name, Linearity::quotient, shape,
                              {TensorSpec(planes, x.sharding()), TensorSpec(points, moved)});
}

LOCKSTEP_INLINE Var grid_sample(const Var& x, const Var& grid, const GridSampleOptions& options) {
  constexpr const char* name = "grid_sample";
  const GridSampling sampling = checked_sampling(x, grid, options);
  Shape shape = x.shape();
  for (int d = 2; d < x.dims(); ++d) shape[d] = grid.shape()[d - 1];
  const Sharding sharding = grid_sample_sharding(x, grid, shape);
  const Composite steps(name);
  const Var planes =
      reshaped(name, contiguous(widened(x)), {shape[0], shape[1], x.shape().product(2, x.dims())});
  const Var points =
      reshaped(name, widened(grid), {shape[0], shape.product(2, x.dims()), sampling.axes});
  Var y = reshaped(name, cast(grid_values(planes, points, sampling), x.dtype()), shape);
  return as_new_tensor(std::move(y), sharding);
}

}  // namespace lockstep::detail
