#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "lockstep/ops/pooling_nd.hpp"
#include "lockstep/ops/spatial.hpp"
#include "lockstep/ops/statistics.hpp"

// All of these run as 2-D pooling. A signal is an image of height 1. A volume is pooled within each
// slice and then along the depth, which picks the same element of a tie as one pass would.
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

/// Runs the passes as one operation, whose arguments the caller has checked.
inline Var pooled(const char* operation, const Var& x, int spatial, bool is_mean,
                  const ImagePooling& pool) {
  const Sharding sharding = layer_sharding(operation, x, x.dims() - spatial, is_mean);
  const Composite steps(operation);
  Var y;
  if (spatial == 1) {
    y = without_dim(pool(unsqueeze(x, -2), {false}), x.dims() - 1);
  } else if (spatial == 2) {
    y = pool(x, {false});
  } else {
    // The means of the slices stay in the wide type, so that the result is rounded only once.
    const Var values = is_mean ? widened(x) : x;
    y = x.dims() == 5 ? pooled_volumes(values, pool)
                      : without_dim(pooled_volumes(unsqueeze(values, 0), pool), 0);
    y = cast(y, x.dtype());
  }
  y.set_view_of({});
  return with_sharding(std::move(y), sharding);
}

/// Returns the window with a size for each spatial dimension, after checking that it fits `x`.
inline PoolWindow fitted_window(const char* operation, const Var& x, int spatial,
                                const PoolWindow& given, bool ceil_mode) {
  has_batch_dim(operation, x, spatial);
  const PoolWindow window = checked_window(operation, given, spatial);
  pooled_sizes(operation, last_sizes(x.shape(), spatial), window, ceil_mode);
  return window;
}

LOCKSTEP_INLINE Var max_pool(const Var& x, int spatial, const PoolWindow& window, bool ceil_mode) {
  const char* name = spatial == 1 ? "max_pool1d" : "max_pool3d";
  const PoolWindow full = fitted_window(name, x, spatial, window, ceil_mode);
  return pooled(name, x, spatial, false, [&](const Var& images, PoolPass pass) {
    return max_pool2d(images, pass.of(full), ceil_mode);
  });
}

LOCKSTEP_INLINE Var avg_pool(const Var& x, int spatial, const PoolWindow& window, bool ceil_mode,
                             bool count_include_pad, std::optional<std::int64_t> divisor) {
  const char* name = spatial == 1 ? "avg_pool1d" : "avg_pool3d";
  const PoolWindow full = fitted_window(name, x, spatial, window, ceil_mode);
  return pooled(name, x, spatial, true, [&](const Var& images, PoolPass pass) {
    std::optional<std::int64_t> own = divisor;
    if (divisor && pass.is_depth) own = 1;
    return avg_pool2d(images, pass.of(full), ceil_mode, count_include_pad, own);
  });
}

inline Shape adaptive_sizes(const char* operation, const Var& x, int spatial, const Shape& given) {
  has_batch_dim(operation, x, spatial);
  if (last_sizes(x.shape(), spatial).numel() == 0) {
    fail<ShapeError>(operation, ": the input, of shape ", x.shape(), ", has nothing to pool; ",
                     "give a size of 1 or more in each spatial dimension");
  }
  return per_dimension(operation, "output_size", given, spatial, 1);
}

LOCKSTEP_INLINE Var adaptive_avg_pool(const Var& x, int spatial, const Shape& output_size) {
  const char* name = spatial == 1 ? "adaptive_avg_pool1d" : "adaptive_avg_pool3d";
  const Shape sizes = adaptive_sizes(name, x, spatial, output_size);
  if (sizes == Shape::filled(spatial, 1)) {
    const Sharding sharding = layer_sharding(name, x, x.dims() - spatial, true);
    const Composite steps(name);
    return with_sharding(mean(x, last_sizes(identity_order(x.dims()), spatial), true), sharding);
  }
  return pooled(name, x, spatial, true, [&](const Var& images, PoolPass pass) {
    return adaptive_avg_pool2d(images, pass.of(sizes, 1));
  });
}

LOCKSTEP_INLINE Var adaptive_max_pool(const Var& x, int spatial, const Shape& output_size) {
  constexpr const char* names[] = {"adaptive_max_pool1d", "adaptive_max_pool2d",
                                   "adaptive_max_pool3d"};
  const Shape sizes = adaptive_sizes(names[spatial - 1], x, spatial, output_size);
  return pooled(names[spatial - 1], x, spatial, false, [&](const Var& images, PoolPass pass) {
    return adaptive_maxima(images, pass.of(sizes, 1));
  });
}

}  // namespace lockstep::detail
