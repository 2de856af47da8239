#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "lockstep/data/host_image.hpp"
#include "lockstep/data/rotation.hpp"

namespace lockstep {
namespace detail::images {

/// Maps the pixels of a turned image to their places in the original.
class Rotation {
 public:
  Rotation(double degrees, Pair image, const data::RandomRotationOptions& options)
      : in_(image), out_(image) {
    const double radians = std::fmod(degrees, 360) * (std::acos(-1.0) / 180);
    cos_ = std::cos(radians);
    sin_ = std::sin(radians);
    const double half_width = static_cast<double>(image.width) / 2;
    const double half_height = static_cast<double>(image.height) / 2;
    const double cx = options.center.empty() ? 0 : options.center[0] - half_width;
    const double cy = options.center.empty() ? 0 : options.center[1] - half_height;
    x_ = half_width + cx - cos_ * cx + sin_ * cy;
    y_ = half_height + cy - sin_ * cx - cos_ * cy;
    if (!options.expand) return;
    if (options.center.empty() && std::fabs(std::fmod(degrees, 180)) == 90) {
      out_ = Pair(image.width, image.height);
      return;
    }
    out_ = Pair(span(y_, std::fabs(sin_) * half_width + std::fabs(cos_) * half_height),
                span(x_, std::fabs(cos_) * half_width + std::fabs(sin_) * half_height));
  }

  Var applied(const Array& image, const std::vector<double>& fill, bool blends) const {
    // A double holds every pixel exactly, and every label below 2^53.
    const Array in = dense_as(image, DType::float64);
    const Array out = empty_array(with_size(in.shape, out_), in.dtype, in.device());
    const bool rounds = blends && !is_floating(image.dtype);
    const std::int64_t area = in_.height * in_.width;
    const std::int64_t planes = in.numel() / area;
    const std::int64_t out_area = out_.height * out_.width;
    for (std::int64_t i = 0; i < out_area; ++i) {
      const Taps taps = taps_of(i / out_.width, i % out_.width, blends);
      for (std::int64_t plane = 0; plane < planes; ++plane) {
        const double value = taps.read(in.as<double>() + plane * area, fill[plane % fill.size()]);
        out.as<double>()[plane * out_area + i] = rounds ? std::rint(value) : value;
      }
    }
    return Var(dense_as(out, image.dtype));
  }

 private:
  /// Counts the pixels within `reach` of `middle`. Like torchvision, it ignores an overlap of less
  /// than 1e-4.
  static std::int64_t span(double middle, double reach) {
    const auto cut = [](double value) { return std::trunc(value * 1e4) / 1e4; };
    return rounded(std::ceil(cut(middle + reach)) - std::floor(cut(middle - reach)));
  }

  /// The pixels of the original that make one of the result.
  struct Taps {
    double read(const double* pixels, double outside) const {
      if (count == 0) return outside;
      double sum = 0;
      for (int i = 0; i < count; ++i) sum += weights[i] * pixels[offsets[i]];
      // At an edge, torchvision blends with zeros first, and then that result with the fill.
      return inside == 1 ? sum : (sum - outside) * inside + outside;
    }

    std::int64_t offsets[4]{};
    double weights[4]{};
    int count = 0;
    double inside = 0;
  };

  Taps taps_of(std::int64_t row, std::int64_t column, bool blends) const {
    const double u = static_cast<double>(2 * column + 1 - out_.width) / 2;
    const double v = static_cast<double>(2 * row + 1 - out_.height) / 2;
    const double x = cos_ * u - sin_ * v + x_ - 0.5;
    const double y = sin_ * u + cos_ * v + y_ - 0.5;
    const double left = blends ? std::floor(x) : std::rint(x);
    const double top = blends ? std::floor(y) : std::rint(y);
    Taps taps;
    for (int corner = 0; corner < (blends ? 4 : 1); ++corner) {
      const std::int64_t i = static_cast<std::int64_t>(top) + corner / 2;
      const std::int64_t j = static_cast<std::int64_t>(left) + corner % 2;
      if (i < 0 || j < 0 || i >= in_.height || j >= in_.width) continue;
      const double weight = blends ? (1 - std::fabs(y - i)) * (1 - std::fabs(x - j)) : 1;
      taps.offsets[taps.count] = i * in_.width + j;
      taps.weights[taps.count++] = weight;
      taps.inside += weight;
    }
    return taps;
  }

  Pair in_;
  Pair out_;
  double cos_ = 1;
  double sin_ = 0;
  /// The place in the original of the result's middle.
  double x_ = 0;
  double y_ = 0;
};

}  // namespace detail::images

namespace data {

LOCKSTEP_INLINE RandomRotation::RandomRotation(detail::Spread degrees,
                                               const RandomRotationOptions& options)
    : degrees_(degrees), options_(options) {
  detail::images::check_range(name, "degrees", {degrees.low, degrees.high}, -1e9, 1e9);
  if (options.interpolation != "nearest" && options.interpolation != "bilinear") {
    detail::fail("RandomRotation: interpolation is '", options.interpolation,
                 "'; choose nearest or bilinear");
  }
  const std::vector<double>& center = options.center;
  if (!center.empty() && !(center.size() == 2 && std::hypot(center[0], center[1]) < 1e9)) {
    detail::fail("RandomRotation: center has ", center.size(), " numbers, of which the first is ",
                 center[0], "; give the two of a point {x, y}, in pixels");
  }
}

LOCKSTEP_INLINE void RandomRotation::apply(detail::ImageAndMask& both) const {
  namespace images = detail::images;
  const detail::Array image = both.image.array();
  images::check_has_pixels(name, image);
  const images::Rotation turn(images::draw_uniform(degrees_.low, degrees_.high), both.size(),
                              options_);
  both.image = turn.applied(image, images::for_each_channel(name, options_.fill.numbers, image),
                            options_.interpolation == "bilinear");
  if (!both.mask.defined()) return;
  const double fill = images::checked_fill(name, options_.mask_fill, both.mask.dtype());
  both.mask = turn.applied(both.mask.array(), {fill}, false);
}

}  // namespace data
}  // namespace lockstep
