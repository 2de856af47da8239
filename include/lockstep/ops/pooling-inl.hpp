#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/ops/pad.hpp"
#include "lockstep/ops/pooling.hpp"
#include "lockstep/ops/spatial.hpp"
#include "lockstep/ops/statistics.hpp"
#include "lockstep/ops/windows.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE PoolWindow checked_window(const char* operation, const PoolWindow& given,
                                          int spatial) {
  const Shape kernel = per_dimension(operation, "kernel_size", given.kernel, spatial, 1);
  return {
      kernel,
      given.stride.empty() ? kernel : per_dimension(operation, "stride", given.stride, spatial, 1),
      per_dimension(operation, "padding", given.padding, spatial, 0),
      per_dimension(operation, "dilation", given.dilation, spatial, 1)};
}

LOCKSTEP_INLINE Shape pooled_sizes(const char* operation, const Shape& image,
                                   const PoolWindow& window, bool ceil_mode) {
  Shape sizes = image;
  for (int d = 0; d < image.dims(); ++d) {
    const std::int64_t padding = window.padding[d];
    const std::int64_t stride = window.stride[d];
    if (2 * padding > window.kernel[d]) {
      fail<ShapeError>(operation, ": padding ", sides(window.padding), " is more than half of ",
                       "kernel_size ", sides(window.kernel), "; pad the input with pad() instead");
    }
    const std::int64_t span = window_span(window.kernel[d], window.dilation[d]);
    const std::int64_t room = image[d] + 2 * padding - span + (ceil_mode ? stride - 1 : 0);
    if (room < 0 || image[d] == 0) {
      fail<ShapeError>(operation, ": a window of ", sides(window.kernel), " with dilation ",
                       sides(window.dilation), " does not fit an input of ", sides(image),
                       " with padding ", sides(window.padding),
                       "; use a larger input or a smaller kernel_size");
    }
    // In ceil mode, the last window is dropped if it would start in the padding past the image.
    const std::int64_t last = room / stride;
    sizes[d] = ceil_mode && last * stride >= image[d] + padding ? last : last + 1;
  }
  return sizes;
}

/// Checks the geometry against images of `shape`, and returns the result's shape.
inline Shape pooled_shape(const char* operation, const Shape& shape, const PoolGeometry& geometry,
                          bool ceil_mode) {
  const auto both = [](Pair pair) { return Shape{pair.height, pair.width}; };
  const PoolWindow window{both(geometry.kernel), both(geometry.stride), both(geometry.padding),
                          both(geometry.dilation)};
  const Shape sizes = pooled_sizes(operation, last_sizes(shape, 2),
                                   checked_window(operation, window, 2), ceil_mode);
  return {shape[0], shape[1], sizes[0], sizes[1]};
}

/// Applies `function` to [N, C, H, W] or [C, H, W] as one composite operation, and sets the
/// result's sharding. `function` takes [N, C, H, W], and must treat each channel of each image on
/// its own.
template <class Function>
Var on_planes(const char* operation, const Var& x, bool is_linear, const Function& function) {
  const bool is_batch = has_batch_dim(operation, x, 2);
  const Sharding sharding = layer_sharding(operation, x, x.dims() - 2, is_linear);
  const Composite steps(operation);
  return with_sharding(is_batch ? function(x) : without_dim(function(unsqueeze(x, 0)), 0),
                       sharding);
}

/// Reads `x` at `winners`, which holds the position of the maximum in each window.
inline Var read_winners(const Var& x, const Var& winners, const PoolGeometry& geometry);

/// Returns zeros of `shape`, with each of `values` added at the position of its window's maximum.
/// This and `read_winners` are each other's derivatives, which gives gradients of every order.
inline Var write_winners(const Var& values, const Var& winners, const Shape& shape,
                         const PoolGeometry& geometry) {
  const Array out = empty_channels_last(shape, values);
  out.queue().max_pool_backward(out, as_channels_last(values.array()), winners.array(), geometry);
  Var result(out);
  record("max_pool2d", result, {values}, {winners}, [geometry](BackwardContext& b) {
    b.set(0, read_winners(b.grad(), b.saved(0), geometry));
  });
  return result;
}

inline void record_winners(const Var& result, const Var& x, const Var& winners,
                           const PoolGeometry& geometry) {
  record("max_pool2d", result, {x}, {winners}, [geometry, shape = x.shape()](BackwardContext& b) {
    b.set(0, write_winners(b.grad(), b.saved(0), shape, geometry));
  });
}

inline Var read_winners(const Var& x, const Var& winners, const PoolGeometry& geometry) {
  const Array out = empty_channels_last(winners.shape(), x);
  out.queue().max_pool_select(out, as_channels_last(x.array()), winners.array(), geometry);
  Var result(out);
  record_winners(result, x, winners, geometry);
  return result;
}

LOCKSTEP_INLINE Var max_pool2d(const Var& x, PoolGeometry geometry, bool ceil_mode) {
  constexpr const char* name = "max_pool2d";
  return on_planes(name, x, false, [&](const Var& images) {
    const Array out =
        empty_channels_last(pooled_shape(name, images.shape(), geometry, ceil_mode), x);
    const bool is_small = geometry.kernel.height * geometry.kernel.width <= 256;
    const Var winners(empty_array_like(out, is_small ? DType::uint8 : DType::int64));
    note_options(geometry);
    out.queue().max_pool(out, winners.array(), as_channels_last(images.array()), geometry);
    Var result(out);
    record_winners(result, images, winners, geometry);
    return result;
  });
}

/// Returns the mean of each window. `rows` and `columns` hold the height and the width that count
/// toward the divisor, for each row and each column of windows.
inline Var window_means(const Var& x, const Windows& windows, const std::vector<std::int64_t>& rows,
                        const std::vector<std::int64_t>& columns) {
  const Var sums = window_sums(x, windows);
  std::vector<std::int64_t> areas;
  for (const std::int64_t height : rows) {
    for (const std::int64_t width : columns) areas.push_back(height * width);
  }
  if (std::ranges::adjacent_find(areas, std::not_equal_to()) == areas.end()) {
    return cast(div(sums, areas.empty() ? 1 : areas.front()), x.dtype());
  }
  const Var divisors =
      from_host(areas.data(), areas.size(), {windows.count.height, windows.count.width},
                DType::int64, x.device());
  return cast(div(sums, cast(divisors, sums.dtype())), x.dtype());
}

LOCKSTEP_INLINE Var avg_pool2d(const Var& x, const PoolGeometry& geometry, bool ceil_mode,
                               bool count_include_pad, std::optional<std::int64_t> divisor) {
  constexpr const char* name = "avg_pool2d";
  if (divisor == 0) fail(name, ": divisor_override is 0; give another number, or leave it out");
  return on_planes(name, x, true, [&](const Var& images) {
    const Pair size = image_size(images.shape());
    const Pair count = image_size(pooled_shape(name, images.shape(), geometry, ceil_mode));
    Pair overhang;
    const auto lengths = [&](std::int64_t Pair::* side) {
      const std::int64_t margin = count_include_pad ? geometry.padding.*side : 0;
      std::vector<std::int64_t> counted;
      for (std::int64_t i = 0; i < count.*side; ++i) {
        const std::int64_t start = i * geometry.stride.*side - geometry.padding.*side;
        const std::int64_t end = start + geometry.kernel.*side;
        counted.push_back(std::min(end, size.*side + margin) - std::max(start, -margin));
        overhang.*side = std::max(overhang.*side, end - size.*side);
      }
      return counted;
    };
    const std::vector<std::int64_t> rows = lengths(&Pair::height);
    const std::vector<std::int64_t> columns = lengths(&Pair::width);
    const Var framed = padded_images(images, geometry.padding, overhang);
    const Windows windows{geometry.kernel, geometry.stride, count};
    return divisor ? window_means(framed, windows, {*divisor}, {1})
                   : window_means(framed, windows, rows, columns);
  });
}

/// Adaptive windows may overlap and differ in length. This replaces `x` with its `count` windows
/// along `dim`, side by side and padded to one length, and returns their true lengths. The padding
/// is zeros, or with `repeats` the window's last element.
inline std::vector<std::int64_t> unfold_adaptive_windows(Var& x, int dim, std::int64_t count,
                                                         bool repeats = false) {
  const std::int64_t size = x.shape()[dim];
  if (size % count == 0) return std::vector<std::int64_t>(count, size / count);
  std::vector<std::int64_t> lengths;
  lengths.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) {
    lengths.push_back(((i + 1) * size + count - 1) / count - i * size / count);
  }
  const std::int64_t longest = std::ranges::max(lengths);
  std::vector<std::int64_t> positions;
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t k = 0; k < longest; ++k) {
      const std::int64_t inside = i * size / count + std::min(k, lengths[i] - 1);
      positions.push_back(k < lengths[i] || repeats ? inside : size);
    }
  }
  x = resampled(repeats ? x : padded_images(x, 0, dim == 2 ? Pair(1, 0) : Pair(0, 1)), dim,
                positions);
  return lengths;
}

LOCKSTEP_INLINE Var adaptive_avg_pool2d(const Var& x, Pair size) {
  constexpr const char* name = "adaptive_avg_pool2d";
  check_at_least(name, "output_size", size, 1);
  return on_planes(name, x, true, [&](Var images) {
    if (images.shape().product(2, 4) == 0) {
      fail<ShapeError>(name, ": the input, of shape ", x.shape(),
                       ", has no pixels to average; give a height and a width of 1 or more");
    }
    if (size == Pair(1)) return mean(images, {2, 3}, true);
    const std::vector<std::int64_t> rows = unfold_adaptive_windows(images, 2, size.height);
    const std::vector<std::int64_t> columns = unfold_adaptive_windows(images, 3, size.width);
    const Pair kernel(std::ranges::max(rows), std::ranges::max(columns));
    return window_means(images, {kernel, kernel, size}, rows, columns);
  });
}

LOCKSTEP_INLINE Var adaptive_maxima(const Var& x, Pair size) {
  Var images = x;
  const auto rows = unfold_adaptive_windows(images, x.dims() - 2, size.height, true);
  const auto columns = unfold_adaptive_windows(images, x.dims() - 1, size.width, true);
  const Pair kernel(std::ranges::max(rows), std::ranges::max(columns));
  return max_pool2d(images, {kernel, kernel}, false);
}

}  // namespace lockstep::detail
