#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/ops/axis_pool.hpp"
#include "lockstep/ops/pooling_nd.hpp"
#include "lockstep/ops/spatial.hpp"

// The composed form of all these is 2-D pooling. A signal is an image of height 1. A volume is
// pooled within each slice and then along the depth, which picks the same element of a tie as one
// pass would. Means and adaptive maxima also have a fused form, which takes one dimension at a
// time.
namespace lockstep::detail {

/// One of those passes.
struct PoolPass {
  bool is_depth;

  /// Returns this pass's part of a size for each spatial dimension. `neutral` is the value that
  /// leaves a dimension as it is.
  Pair of(const Shape& sizes, std::int64_t neutral) const {
    if (is_depth) return {sizes[0], neutral};
    return {sizes.dims() > 1 ? sizes[sizes.dims() - 2] : neutral, sizes.back()};
  }
  PoolGeometry of(const PoolWindow& window) const {
    return {of(window.kernel, 1), of(window.stride, 1), of(window.padding, 0),
            of(window.dilation, 1)};
  }
};

using ImagePooling = std::function<Var(const Var& images, PoolPass pass)>;

inline Var pooled_volumes(const Var& x, const ImagePooling& pool) {
  // Both passes see memory in the order NHWC, so only the first reshape may have to copy.
  const auto run = [&](const Var& nhwc, const Shape& shape, bool is_depth) {
    const Var images = permuted("pool", reshaped("pool", nhwc, shape), {0, 3, 1, 2});
    return permuted("pool", pool(images, {is_depth}), {0, 2, 3, 1});
  };
  const Shape& in = x.shape();
  const Var slices =
      run(permuted("pool", x, {0, 2, 3, 4, 1}), {in[0] * in[2], in[3], in[4], in[1]}, false);
  const Shape& slice = slices.shape();
  const Var y = run(slices, {in[0], in[2], 1, slice.product(1, 4)}, true);
  return permuted("pool", reshaped("pool", y, {in[0], y.shape()[1], slice[1], slice[2], in[1]}),
                  {0, 4, 1, 2, 3});
}

inline Var pooled_as_images(const Var& x, int spatial, const ImagePooling& pool) {
  if (spatial == 1) return without_dim(pool(unsqueeze(x, -2), {false}), x.dims() - 1);
  if (spatial == 2) return pool(x, {false});
  return x.dims() == 5 ? pooled_volumes(x, pool)
                       : without_dim(pooled_volumes(unsqueeze(x, 0), pool), 0);
}

/// Returns the windows along a spatial dimension, of which the first is number 0.
using WindowsAlong = std::function<std::vector<AxisWindow>(int d, std::int64_t size)>;

inline Var pooled_by_axis(Var x, int spatial, bool is_mean, const WindowsAlong& windows_along) {
  const int lead = x.dims() - spatial;
  for (int i = 0; i < spatial; ++i) {
    // Means start where the loops vectorise. Maxima start at the end, for the order of ties.
    const int dim = is_mean ? lead + i : x.dims() - 1 - i;
    const std::vector<AxisWindow> windows = windows_along(dim - lead, x.shape()[dim]);
    x = is_mean ? means_along(x, {dim, memory_order(x.array())}, windows, std::ssize(windows))
                : maxima_along(x, dim, windows);
  }
  // The result gets the layout that the composed form gives.
  const Shape strides = strides_with_innermost(x.shape(), lead - 1);
  return has_strides(x.array(), strides) ? std::move(x) : copy_with_strides("pool", x, strides);
}

/// Runs either form as one operation, whose arguments the caller has checked. Means stay in the
/// wide type until the end, so that they are rounded only once.
inline Var pooled(const char* operation, const Var& x, int spatial, bool is_mean,
                  const ImagePooling& composed, const WindowsAlong& fused = {}) {
  const Sharding sharding = layer_sharding(operation, x, x.dims() - spatial, is_mean);
  const Composite steps(operation);
  const Var values = is_mean ? widened(x) : x;
  Var y = cast(fused && x.array().queue().fused().accepts_axis_pool()
                   ? pooled_by_axis(values, spatial, is_mean, fused)
                   : pooled_as_images(values, spatial, composed),
               x.dtype());
  return as_new_tensor(std::move(y), sharding);
}

LOCKSTEP_INLINE Var max_pool(const Var& x, int spatial, const PoolWindow& window, bool ceil_mode) {
  const char* name = spatial == 1 ? "max_pool1d" : "max_pool3d";
  has_batch_dim(name, x, spatial);
  const PoolWindow full = checked_window(name, window, spatial);
  pooled_sizes(name, last_sizes(x.shape(), spatial), full, ceil_mode);
  return pooled(name, x, spatial, false, [&](const Var& images, PoolPass pass) {
    return max_pool2d(images, pass.of(full), ceil_mode);
  });
}

LOCKSTEP_INLINE Var avg_pool(const Var& x, int spatial, const PoolWindow& window, bool ceil_mode,
                             bool count_include_pad, std::optional<std::int64_t> divisor) {
  const char* name = spatial == 1 ? "avg_pool1d" : "avg_pool3d";
  if (divisor == 0) fail(name, ": divisor_override is 0; give another number, or leave it out");
  has_batch_dim(name, x, spatial);
  const PoolWindow full = checked_window(name, window, spatial);
  const Shape counts = pooled_sizes(name, last_sizes(x.shape(), spatial), full, ceil_mode);
  const auto composed = [&](const Var& images, PoolPass pass) {
    std::optional<std::int64_t> own = divisor;
    if (divisor && pass.is_depth) own = 1;
    return avg_pool2d(images, pass.of(full), ceil_mode, count_include_pad, own);
  };
  return pooled(name, x, spatial, true, composed, [&](int d, std::int64_t size) {
    std::vector<AxisWindow> windows = sliding_windows(full, d, size, counts[d], count_include_pad);
    for (AxisWindow& each : windows) {
      if (divisor) each.scale = d == 0 ? 1 / static_cast<double>(*divisor) : 1;
    }
    return windows;
  });
}

inline Var adaptive_pool(const char* operation, const Var& x, int spatial, const Shape& output_size,
                         bool is_mean) {
  has_batch_dim(operation, x, spatial);
  if (last_sizes(x.shape(), spatial).numel() == 0) {
    fail<ShapeError>(operation, ": the input, of shape ", x.shape(), ", has nothing to pool; ",
                     "give a size of 1 or more in each spatial dimension");
  }
  const Shape sizes = per_dimension(operation, "output_size", output_size, spatial, 1);
  const auto composed = [&](const Var& images, PoolPass pass) {
    return is_mean ? adaptive_avg_pool2d(images, pass.of(sizes, 1))
                   : adaptive_maxima(images, pass.of(sizes, 1));
  };
  return pooled(operation, x, spatial, is_mean, composed,
                [&](int d, std::int64_t size) { return adaptive_windows(size, sizes[d]); });
}

LOCKSTEP_INLINE Var adaptive_avg_pool(const Var& x, int spatial, const Shape& output_size) {
  const char* name = spatial == 1 ? "adaptive_avg_pool1d" : "adaptive_avg_pool3d";
  return adaptive_pool(name, x, spatial, output_size, true);
}

LOCKSTEP_INLINE Var adaptive_max_pool(const Var& x, int spatial, const Shape& output_size) {
  constexpr const char* names[] = {"adaptive_max_pool1d", "adaptive_max_pool2d",
                                   "adaptive_max_pool3d"};
  return adaptive_pool(names[spatial - 1], x, spatial, output_size, false);
}

}  // namespace lockstep::detail
