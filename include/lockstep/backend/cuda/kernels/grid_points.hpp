#pragma once

#include <cstdint>

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/math/grid_axis.hpp"

namespace lockstep::detail::cuda {

/// A sampling grid [N, points, axes]. A point's *taps* are the pixels from which its value is
/// interpolated. A thread finds the offsets and weights of one point's taps at a time.
template <class T>
struct GridPoints {
  struct Point {
    typename math::GridAxis<T>::Point along[3];
  };

  GridPoints(const View& view, const GridSampling& sampling)
      : grid(view.as<T>()),
        strides{view.strides[0], view.strides[1], view.strides[2]},
        count(view.shape[1]),
        mode(sampling.mode),
        axis_count(sampling.axes),
        taps(math::taps_of_point(sampling)),
        axes{{sampling, 0}, {sampling, 1}, {sampling, 2}} {}

  __device__ Point locate(Index n, Index p) const {
    Point point{};
    LOCKSTEP_UNROLL
    for (int a = 0; a < 3; ++a) {
      if (a < axis_count) {
        point.along[a] = axes[a].locate(grid[n * strides[0] + p * strides[1] + a * strides[2]]);
      }
    }
    return point;
  }

  /// Returns a tap's offset in its plane, or -1 if it lies outside.
  __device__ std::int32_t offset(const Point& point, int tap) const {
    std::int32_t sum = 0;
    LOCKSTEP_UNROLL
    for (int a = 0; a < 3; ++a) {
      if (a >= axis_count) continue;
      const int k = math::tap_along(mode, tap, a);
      sum = math::joined_offset(sum, axes[a].offset(point.along[a].pixel, k));
    }
    return sum;
  }

  /// Returns a tap's weight, or its derivative by the coordinate `by`.
  __device__ T weight(const Point& point, int tap, int by = -1) const {
    T product = 1;
    LOCKSTEP_UNROLL
    for (int a = 0; a < 3; ++a) {
      if (a >= axis_count) continue;
      product *= axes[a].weight(point.along[a], math::tap_along(mode, tap, a), a == by ? 1 : 0);
    }
    return product;
  }

  const T* grid;
  Index strides[3];
  Divisor count;  ///< The number of points for each image.
  GridMode mode;
  int axis_count;
  int taps;
  math::GridAxis<T> axes[3];
};

/// Divides row-major [N, C, length] among the threads. Each takes one position of a few channels,
/// which share the work of finding taps, and neighbouring threads take neighbouring positions.
struct ChannelGroups {
  static constexpr int size = 4;

  struct Place {
    Index image;
    Index plane;  ///< The number of the first channel's plane among all N * C.
    Index position;
    int count;  ///< The number of channels.
  };

  explicit ChannelGroups(const Shape& shape)
      : channels(shape[1]),
        groups(ceil_div(channels, size)),
        length(shape[2]),
        items(shape[0] * groups.value * shape[2]) {}

  __device__ Place operator[](Index item) const {
    const Index position = length.divmod(item);
    const Index channel = groups.divmod(item) * size;
    return {item, item * channels + channel, position, lanes_before(channels, channel, size)};
  }

  Index channels;
  Divisor groups;
  Divisor length;
  Index items;
};

}  // namespace lockstep::detail::cuda
