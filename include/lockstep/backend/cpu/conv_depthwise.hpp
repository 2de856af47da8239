#pragma once

#include <algorithm>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/images.hpp"
#include "lockstep/backend/cpu/transpose.hpp"

// Depthwise convolutions, which have a group for each channel. As a matrix product, each group
// would have a single column and would not fill a vector, so these loops vectorise across the
// channels. A tap is one position in the filter's window.
namespace lockstep::detail::cpu {

template <class T>
bool is_depthwise(const Images<T>& weight, const ConvGeometry& g) {
  return g.groups > 1 && weight.channels == 1 && weight.count == g.groups;
}

/// A sequence of pixels that begin `step` elements apart. A step of 0 repeats one pixel.
template <class T>
struct PixelRun {
  T* data;
  Index step;
};

template <class T>
void add_products(PixelRun<T> sums, PixelRun<T> a, PixelRun<T> b, Index pixels, Index channels) {
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    for (Index i = 0; i < pixels; ++i) {
      for_each_lane(channels, [&](Index c) {
        sums.data[i * sums.step + c] += a.data[i * a.step + c] * b.data[i * b.step + c];
      });
    }
  });
}

/// Calls `visit(pixels of y, pixels of x, weights of the tap, number of pixels)` for each row of
/// `y` and each tap. It leaves out the pixels for which the tap falls in the padding. `taps` holds
/// the weights as [R, S, C].
template <class T, class Visit>
void for_each_tap_run(const Images<T>& y, const Images<T>& x, const Images<T>& weight, T* taps,
                      const ConvGeometry& g, Index image, const Visit& visit) {
  for (Index row = 0; row < y.height; ++row) {
    for (Index r = 0; r < weight.height; ++r) {
      const Index x_row = row * g.stride.height - g.padding.height + r * g.dilation.height;
      for (Index s = 0; x_row >= 0 && x_row < x.height && s < weight.width; ++s) {
        const Index shift = s * g.dilation.width - g.padding.width;
        const Index first = divide_up(std::max<Index>(-shift, 0), g.stride.width);
        const Index last = std::min(y.width, divide_up(x.width - shift, g.stride.width));
        if (first >= last) continue;
        visit(PixelRun<T>{y.at(image, row, first), y.channels},
              PixelRun<T>{x.at(image, x_row, first * g.stride.width + shift),
                          g.stride.width * x.channels},
              PixelRun<T>{taps + (r * weight.width + s) * x.channels, 0}, last - first);
      }
    }
  }
}

/// Computes `y` from `x`. If `backward` is set, computes the input's gradient `x` from the output's
/// gradient `y`.
template <class T>
void depthwise_convolve(const Images<T>& y, const Images<T>& x, const Images<T>& weight,
                        const ConvGeometry& g, bool backward) {
  const Scratch<T> taps(weight.count * weight.pixels());
  transpose(taps.data(), weight.count, weight.data, weight.pixels(), weight.count, weight.pixels());
  const Images<T>& written = backward ? x : y;
  for (Index image = 0; image < y.count; ++image) {
    std::fill_n(written.at(image), written.image_size(), T(0));
    for_each_tap_run(
        y, x, weight, taps.data(), g, image, [&](auto of_y, auto of_x, auto tap, Index pixels) {
          add_products(backward ? of_x : of_y, backward ? of_y : of_x, tap, pixels, x.channels);
        });
  }
}

template <class T>
void depthwise_backward_filter(const Images<T>& dweight, const Images<T>& dy, const Images<T>& x,
                               const ConvGeometry& g) {
  const Index size = dweight.count * dweight.pixels();
  const Scratch<T> totals(size, T(0));
  for (Index image = 0; image < dy.count; ++image) {
    // Each image is summed separately, which keeps the rounding error small.
    const Scratch<T> sums(size, T(0));
    for_each_tap_run(dy, x, dweight, sums.data(), g, image,
                     [&](auto of_y, auto of_x, auto tap, Index pixels) {
                       add_products(tap, of_y, of_x, pixels, x.channels);
                     });
    for (Index i = 0; i < size; ++i) totals[i] += sums[i];
  }
  transpose(dweight.data, dweight.pixels(), totals.data(), dweight.count, dweight.pixels(),
            dweight.count);
}

}  // namespace lockstep::detail::cpu
