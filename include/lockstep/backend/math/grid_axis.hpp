#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/backend/resampling.hpp"
#include "lockstep/core/config.hpp"

namespace lockstep::detail::math {

/// Finds the pixels that a grid's coordinate is interpolated from along one axis, which are called
/// its taps, and their weights.
template <class T>
class GridAxis {
 public:
  struct Point {
    T pixel;     ///< The one at or before the point, or the nearest.
    T fraction;  ///< The distance from that pixel.
    T sign;      ///< The padding's slope: 1, or -1 where it reflects, or 0 where it clips.
  };

  GridAxis(const GridSampling& sampling, int axis)
      : mode_(sampling.mode), padding_(sampling.padding), order_(sampling.orders[axis]) {
    const double size = sampling.sizes[axis];
    const double extent = sampling.align_corners ? size - 1 : size;
    size_ = T(size);
    scale_ = T(extent / 2);
    edge_ = sampling.align_corners ? T(0) : T(-0.5);
    period_ = T(extent > 0 ? 2 * extent : 2);
    for (int inner = 0; inner < axis; ++inner) stride_ *= sampling.sizes[inner];

    // Each weight is a polynomial in the fraction. The cubic ones are Keys's, with a = -0.75.
    constexpr double polynomials[3][4][4] = {
        {{1}},
        {{1, -1}, {0, 1}},
        {{0, -0.75, 1.5, -0.75}, {1, 0, -2.25, 1.25}, {0, 0.75, 1.5, -1.25}, {0, 0, -0.75, 0.75}}};
    for (int extra = 0; extra < 2; ++extra) {
      const int order = order_ + extra;
      for (int tap = 0; tap < 4; ++tap) {
        for (int power = order; power < 4; ++power) {
          double coefficient = polynomials[static_cast<int>(mode_)][tap][power];
          for (int i = 0; i < order; ++i) coefficient *= (power - i) * extent / 2;
          coefficients_[extra][tap][power - order] = T(coefficient);
        }
      }
    }
  }

  /// Cubic interpolation pads each tap, and the other modes pad the point itself.
  LOCKSTEP_HOST_DEVICE Point locate(T coordinate) const {
    T sign = 1;
    T position = (coordinate + 1) * scale_ + edge_;
    if (mode_ != GridMode::cubic) position = padded(position, sign);
    if (mode_ == GridMode::nearest) return {std::rint(position), 0, sign};
    const T pixel = std::floor(position);
    return {pixel, position - pixel, sign};
  }

  /// Returns this axis's term of a tap's offset in its image, or -1 if the tap lies outside.
  LOCKSTEP_HOST_DEVICE std::int32_t offset(T pixel, int tap) const {
    T unused = 1;
    const T position =
        mode_ == GridMode::cubic ? padded(pixel + T(tap - 1), unused) : pixel + T(tap);
    const T below_size = position < size_ ? position : T(-1);
    const auto index = static_cast<std::int32_t>(position >= 0 ? below_size : T(-1));
    return index >= 0 ? index * stride_ : -1;
  }

  /// Returns a tap's weight or, if `extra` is 1, the weight's derivative by the coordinate.
  LOCKSTEP_HOST_DEVICE T weight(const Point& point, int tap, int extra) const {
    const T* c = coefficients_[extra][tap];
    const T t = point.fraction;
    const int order = order_ + extra;
    const T factor = order % 2 == 1 ? point.sign : point.sign * point.sign;
    return (c[0] + t * (c[1] + t * (c[2] + t * c[3]))) * (order == 0 ? T(1) : factor);
  }

 private:
  LOCKSTEP_HOST_DEVICE T padded(T position, T& sign) const {
    if (padding_ == GridPadding::zeros) return position;
    if (padding_ == GridPadding::reflection) {
      const T distance = std::fabs(position - edge_);
      const T forth = distance - std::floor(distance / period_) * period_;
      const T back = period_ - forth;
      sign = (position < edge_ ? T(-1) : T(1)) * (forth > back ? T(-1) : T(1));
      position = (forth > back ? back : forth) + edge_;
    }
    const T last = size_ - 1;
    sign = position > 0 ? sign : T(0);
    sign = position < last ? sign : T(0);
    position = position < 0 ? T(0) : position;
    return position > last ? last : position;
  }

  GridMode mode_;
  GridPadding padding_;
  int order_;
  std::int32_t stride_ = 1;
  T size_;
  T scale_;
  T edge_;  ///< The position of the coordinate -1.
  T period_;
  T coefficients_[2][4][4] = {};
};

/// Returns which tap along `axis` belongs to a point's tap `number`.
LOCKSTEP_HOST_DEVICE inline int tap_along(GridMode mode, int number, int axis) {
  const int bits = static_cast<int>(mode);
  return number >> (bits * axis) & ((1 << bits) - 1);
}

inline int taps_of_point(const GridSampling& sampling) {
  return 1 << (static_cast<int>(sampling.mode) * sampling.axes);
}

/// Adds two terms of an offset. A tap that lies outside along one axis stays outside.
LOCKSTEP_HOST_DEVICE inline std::int32_t joined_offset(std::int32_t a, std::int32_t b) {
  return (a | b) < 0 ? -1 : a + b;
}

}  // namespace lockstep::detail::math
