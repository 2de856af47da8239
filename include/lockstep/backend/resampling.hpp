#pragma once

#include <cstdint>

// The arguments of the kernels that resize images, or read them at the points of a grid.
namespace lockstep::detail {

/// A banded matrix in the device's memory. Each row is zero apart from one span of columns.
struct Band {
  struct Span {
    std::int32_t first = 0;
    std::int32_t count = 0;
  };

  const Span* spans = nullptr;    ///< One for each row.
  const void* weights = nullptr;  ///< Row-major [rows, width] of Wide<T>: the spans' entries.
  std::int64_t width = 0;
};

/// Along each axis, a point is interpolated from 2 to the power of this many pixels.
enum class GridMode : std::uint8_t { nearest, linear, cubic };

enum class GridPadding : std::uint8_t { zeros, border, reflection };

/// How `grid_sample` reads an image. The axes are in the order of a grid's coordinates, so the
/// first is the width.
struct GridSampling {
  GridMode mode = GridMode::linear;
  GridPadding padding = GridPadding::zeros;
  bool align_corners = false;
  int axes = 2;
  std::int32_t sizes[3] = {1, 1, 1};  ///< Their product is below 2^31.
  /// How often the result is differentiated by each coordinate. With these, the kernels compute
  /// their own derivatives of every order.
  int orders[3] = {};
};

}  // namespace lockstep::detail
