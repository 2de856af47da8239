#pragma once

#include <cstdint>

#include "lockstep/ops/layer_checks.hpp"

// Sums over the windows of images, and the adjoint of such sums. Both are built from strided views
// and the general kernels, and each is the other's derivative.
namespace lockstep::detail {

/// A grid of windows, all of which lie inside the image.
struct Windows {
  Pair kernel;
  Pair stride;
  Pair count;  ///< The number of windows down and across.

  /// Views images as [N, windows down, windows across, kernel's rows, kernel's columns, C].
  View of(const View& images) const {
    const Shape& step = images.strides;
    return {
        images.data,
        images.dtype,
        {images.shape[0], count.height, count.width, kernel.height, kernel.width, images.shape[1]},
        {step[0], step[2] * stride.height, step[3] * stride.width, step[2], step[3], step[1]}};
  }
  /// Views images that have one pixel for each window, with the dimensions in the order of `of`.
  View pixels(const View& images) const { return Windows{1, 1, count}.of(images); }

  bool overlap() const { return stride.height < kernel.height || stride.width < kernel.width; }
  /// Returns whether the windows cover each pixel of an image of this size exactly once.
  bool tile(Pair image) const {
    return stride == kernel &&
           image == Pair(count.height * kernel.height, count.width * kernel.width);
  }
};

/// Returns the sum of each window. The sums of 16-bit images are float.
inline Var window_sums(const Var& x, const Windows& windows);

/// Returns images of `size`, where each pixel is the sum of the `values` of the windows that cover
/// it.
inline Var spread_over_windows(const Var& values, const Windows& windows, Pair size) {
  const Array out =
      empty_channels_last({values.shape()[0], values.shape()[1], size.height, size.width}, values);
  Queue& queue = out.queue();
  if (!windows.tile(size)) queue.fill(out, 0);
  const Array all{windows.of(out), out.storage};
  View source = windows.pixels(values.array());
  if (windows.overlap()) {
    // A kernel's output must not overlap itself, so each position within a window is added in turn.
    for (std::int64_t row = 0; row < windows.kernel.height; ++row) {
      for (std::int64_t column = 0; column < windows.kernel.width; ++column) {
        const Array taps = narrowed(narrowed(all, 3, row, 1), 4, column, 1);
        map_into<math::Add>(taps, taps, source);
      }
    }
  } else {
    expand_view(source, all.shape);
    queue.copy(all, source);
  }
  Var result(out);
  record("avg_pool2d", result, {values}, {},
         [windows](BackwardContext& b) { b.set(0, window_sums(b.grad(), windows)); });
  return result;
}

inline Var window_sums(const Var& x, const Windows& windows) {
  const Shape shape{x.shape()[0], x.shape()[1], windows.count.height, windows.count.width};
  const Array out = empty_array(shape, channels_last_strides(shape), wide(x.dtype()), x.device());
  View sums = windows.pixels(out);
  sums.strides = row_major_strides(sums.shape);
  note_options(windows);
  out.queue().reduce(Reduce::sum, sums, windows.of(x.array()));
  Var result(out);
  record("avg_pool2d", result, {x}, {},
         [windows, size = image_size(x.shape())](BackwardContext& b) {
           b.set(0, spread_over_windows(b.grad(), windows, size));
         });
  return result;
}

}  // namespace lockstep::detail
