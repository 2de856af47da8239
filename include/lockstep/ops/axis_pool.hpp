#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/ops/indexing.hpp"
#include "lockstep/ops/pooling.hpp"

// Pooling along one dimension with the fused kernels, which read any dense layout in place. These
// are steps of a composite operation, whose twin is made of 2-D pooling.
namespace lockstep::detail {

inline void note_windows(int dim, const std::vector<AxisWindow>& windows) {
  for (const AxisWindow& window : windows)
    note_options(dim, window.begin, window.end, window.scale);
}

inline std::vector<AxisWindow> adaptive_windows(std::int64_t size, std::int64_t count) {
  std::vector<AxisWindow> windows;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t begin = i * size / count;
    const std::int64_t end = ((i + 1) * size + count - 1) / count;
    windows.push_back({begin, end, 1 / static_cast<double>(end - begin)});
  }
  return windows;
}

/// Returns the `count` windows of average pooling along spatial dimension `d`, which has `size`.
inline std::vector<AxisWindow> sliding_windows(const PoolWindow& window, int d, std::int64_t size,
                                               std::int64_t count, bool count_include_pad) {
  const std::int64_t margin = count_include_pad ? window.padding[d] : 0;
  std::vector<AxisWindow> windows;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t begin = i * window.stride[d] - window.padding[d];
    const std::int64_t end = begin + window.kernel[d];
    const std::int64_t counted = std::min(end, size + margin) - std::max(begin, -margin);
    windows.push_back(
        {std::max<std::int64_t>(begin, 0), std::min(end, size), 1 / static_cast<double>(counted)});
  }
  return windows;
}

/// The dimension that is pooled, and the order in memory of all dimensions.
struct PooledAxis {
  int dim;
  Shape order;

  /// Returns [outer, size, inner] of an array, after copying it if it has another layout.
  Array lines_of(const Array& x) const {
    const Array dense = with_strides(x, strides_in_order(x.shape, order));
    const std::int64_t inner = dense.strides[dim];
    return relabelled(dense, {x.numel() / (x.shape[dim] * inner), x.shape[dim], inner});
  }
  /// Allocates an array like `x`, but with `size` along the dimension.
  Array resized(const Array& x, std::int64_t size, DType dtype) const {
    Shape shape = x.shape;
    shape[dim] = size;
    checked_numel(public_name("tensor"), shape);
    return empty_array(shape, strides_in_order(shape, order), dtype, x.device());
  }
};

/// Returns the windows' means, or for `is_adjoint` spreads `x` over them. Each is the other's
/// derivative. `x` is float or double, and the result has `size` along the axis.
inline Var means_along(const Var& x, const PooledAxis& axis, const std::vector<AxisWindow>& windows,
                       std::int64_t size, bool is_adjoint = false) {
  const Array out = axis.resized(x.array(), size, x.dtype());
  note_windows(axis.dim, windows);
  FusedKernels& kernels = out.queue().fused();
  if (is_adjoint) {
    kernels.axis_means_backward(axis.lines_of(out), axis.lines_of(x.array()), windows);
  } else {
    kernels.axis_means(axis.lines_of(out), axis.lines_of(x.array()), windows);
  }
  Var result(out);
  record("avg_pool", result, {x}, {},
         [axis, windows, is_adjoint, from = x.shape()[axis.dim]](BackwardContext& b) {
           b.set(0, means_along(b.grad(), axis, windows, from, !is_adjoint));
         });
  return result;
}

inline Var maxima_along(const Var& x, int dim, const std::vector<AxisWindow>& windows) {
  const PooledAxis axis{dim, memory_order(x.array())};
  const Array winners = axis.resized(x.array(), std::ssize(windows), DType::int64);
  winners.queue().fused().axis_winners(axis.lines_of(winners), axis.lines_of(x.array()), windows);
  note_windows(dim, windows);
  return gathered("max_pool", x, dim, Var(winners), {});
}

}  // namespace lockstep::detail
