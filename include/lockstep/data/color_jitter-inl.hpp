#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "lockstep/data/color_jitter.hpp"
#include "lockstep/data/host_image.hpp"

namespace lockstep {
namespace detail::images {

enum class ColorChange : std::uint8_t { brightness, contrast, saturation, hue };

/// One image whose colours are changed in place. Bytes are held as real numbers, and are cut to
/// whole numbers wherever torchvision cuts them.
template <class Real>
struct ColorPlanes {
  void change(ColorChange what, double amount) const {
    if (what == ColorChange::brightness) {
      for (std::int64_t i = 0; i < channels * area; ++i) blend(pixels[i], 0, amount);
    } else if (what == ColorChange::contrast) {
      double total = 0;
      for (std::int64_t i = 0; i < area; ++i) total += grey(i);
      const auto mean = static_cast<Real>(total / static_cast<double>(area));
      for (std::int64_t i = 0; i < channels * area; ++i) blend(pixels[i], mean, amount);
    } else if (channels == 3 && what == ColorChange::saturation) {
      for (std::int64_t i = 0; i < area; ++i) {
        const Real level = grey(i);
        for (int c = 0; c < 3; ++c) blend(pixels[c * area + i], level, amount);
      }
    } else if (channels == 3) {
      for (std::int64_t i = 0; i < area; ++i) shift_hue(pixels + i, static_cast<Real>(amount));
    }
  }

  Real cut(Real value) const { return is_bytes ? static_cast<int>(value) : value; }

  Real grey(std::int64_t i) const {
    if (channels == 1) return pixels[i];
    return cut(pixels[i] * Real(0.2989) + pixels[area + i] * Real(0.587) +
               pixels[2 * area + i] * Real(0.114));
  }

  void blend(Real& pixel, Real other, double factor) const {
    const Real mixed = pixel * static_cast<Real>(factor) + other * static_cast<Real>(1 - factor);
    pixel = cut(std::clamp<Real>(mixed, 0, is_bytes ? 255 : 1));
  }

  /// Turns one pixel about the colour circle, which has six sectors. Its largest and smallest
  /// channels keep their values.
  void shift_hue(Real* pixel, Real turn) const {
    const Real r = pixel[0];
    const Real g = pixel[area];
    const Real b = pixel[2 * area];
    const Real most = std::max({r, g, b});
    const Real range = most - std::min({r, g, b});
    if (!(range > 0)) return;
    const Real sector = most == r   ? (g - b) / range
                        : most == g ? 2 + (b - r) / range
                                    : 4 + (r - g) / range;
    for (int c = 0; c < 3; ++c) {
      // This is the distance round the circle from the channel's own colour, from 0 to 3.
      Real distance = std::fabs(sector + 6 * turn - 2 * c);
      distance = std::fabs(distance > 3 ? distance - 6 : distance);
      const Real value = std::clamp<Real>(most - range * std::clamp<Real>(distance - 1, 0, 1), 0,
                                          is_bytes ? 255 : 1);
      // torchvision scales real numbers to bytes by this factor, and not by 255.
      pixel[c * area] = is_bytes ? cut(value * Real(255.999 / 255)) : value;
    }
  }

  Real* pixels;
  std::int64_t channels;
  std::int64_t area;
  bool is_bytes;
};

}  // namespace detail::images

namespace data {

LOCKSTEP_INLINE ColorJitter::ColorJitter(const ColorJitterOptions& options)
    : ranges_{options.brightness, options.contrast, options.saturation, options.hue} {
  const char* const names[] = {"brightness", "contrast", "saturation"};
  for (int i = 0; i < 3; ++i) {
    detail::Spread& range = ranges_[i];
    if (range.is_relative) range = detail::Spread(std::max(1 + range.low, 0.0), 1 + range.high);
    detail::images::check_range("ColorJitter", names[i], {range.low, range.high}, 0, 1e9);
  }
  detail::images::check_range("ColorJitter", "hue", {options.hue.low, options.hue.high}, -0.5, 0.5);
}

LOCKSTEP_INLINE detail::Var ColorJitter::applied(const AnyTensor& image) const {
  namespace images = detail::images;
  images::check_on_host("ColorJitter", image, 3);
  const std::int64_t channels = image.size(-3);
  if (channels != 1 && channels != 3) {
    detail::fail<ShapeError>("ColorJitter: the image ", image.shape(), " has ", channels,
                             " channels; give 1 or 3, as [channels, height, width]");
  }
  const bool is_bytes = image.dtype() == DType::uint8;
  const detail::Array out =
      detail::converted(detail::var(image).array(), detail::row_major_strides(image.shape()),
                        is_bytes ? DType::float32 : detail::wide(image.dtype()));
  const std::int64_t area = image.size(-2) * image.size(-1);
  int order[] = {0, 1, 2, 3};
  for (int i = 3; i > 0; --i) std::swap(order[i], order[images::draw_on_host().low % (i + 1)]);
  for (const int i : order) {
    const auto what = static_cast<images::ColorChange>(i);
    const double amount = images::draw_uniform(ranges_[i].low, ranges_[i].high);
    if (amount == (what == images::ColorChange::hue ? 0 : 1)) continue;
    for (std::int64_t start = 0; start < out.numel(); start += channels * area) {
      if (out.dtype == DType::float64) {
        images::ColorPlanes<double>{out.as<double>() + start, channels, area, false}.change(what,
                                                                                            amount);
      } else {
        images::ColorPlanes<float>{out.as<float>() + start, channels, area, is_bytes}.change(
            what, amount);
      }
    }
  }
  return detail::Var(images::dense_as(out, image.dtype()));
}

}  // namespace data
}  // namespace lockstep
