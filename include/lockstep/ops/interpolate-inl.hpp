#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/ops/interpolate.hpp"
#include "lockstep/ops/pad.hpp"
#include "lockstep/ops/resized_images.hpp"

namespace lockstep::detail {

/// Returns the filter of `options.mode`, and checks that the mode suits `x` and the other options.
inline ResizeFilter checked_filter(const Var& x, const InterpolateOptions& options) {
  struct Mode {
    std::string_view name;
    ResizeFilter filter;
    int dims;  ///< Those of the input, or 0 for any.
  };
  static constexpr Mode known[] = {
      {"nearest", ResizeFilter::nearest, 0}, {"nearest-exact", ResizeFilter::nearest_exact, 0},
      {"area", ResizeFilter::area, 0},       {"linear", ResizeFilter::linear, 3},
      {"bilinear", ResizeFilter::linear, 4}, {"trilinear", ResizeFilter::linear, 5},
      {"bicubic", ResizeFilter::cubic, 4}};
  const Mode* mode = std::ranges::find(known, std::string_view(options.mode), &Mode::name);
  if (mode == std::end(known)) {
    fail("interpolate: there is no mode '", options.mode,
         "'; use nearest, nearest-exact, area, linear, bilinear, trilinear or bicubic");
  }
  if (mode->dims != 0 && mode->dims != x.dims()) {
    fail<ShapeError>("interpolate: mode '", options.mode, "' takes ", mode->dims,
                     " dimensions but the input has shape ", x.shape(),
                     "; use linear for 3, bilinear or bicubic for 4, and trilinear for 5");
  }
  if (mode->dims == 0 && options.align_corners) {
    fail("interpolate: mode '", options.mode, "' has no align_corners; leave it out");
  }
  if (mode->dims != 4 && options.antialias) {
    fail("interpolate: mode '", options.mode, "' has no antialias; use bilinear or bicubic");
  }
  if (!is_floating(x.dtype()) && !options.mode.starts_with("nearest")) {
    fail("interpolate: mode '", options.mode, "' would give fractions, which a tensor of ",
         x.dtype(), " cannot hold; convert with cast<float>(x)");
  }
  return mode->filter;
}

inline Resizing resizing_along(const Shape& shape, int dim, ResizeFilter filter,
                               const InterpolateOptions& options) {
  const bool has_size = !options.size.empty();
  const int index = options.size.size() + options.scale_factor.size() == 1 ? 0 : dim - 2;
  const auto from = static_cast<double>(shape[dim]);
  const double to = has_size ? static_cast<double>(options.size[index])
                             : std::floor(from * options.scale_factor[index]);
  if (!(from >= 1 && from < 0x1p31 && to >= 1 && to < 0x1p31)) {
    fail<ShapeError>("interpolate: dimension ", dim, " of ", shape, " would get size ", to,
                     "; both sizes must be from 1 to 2^31 - 1");
  }
  double step =
      has_size || options.recompute_scale_factor ? from / to : 1 / options.scale_factor[index];
  if (options.align_corners) step = to > 1 ? (from - 1) / (to - 1) : 0;
  return {shape[dim], static_cast<std::int64_t>(to), step,
          filter,     options.align_corners,         options.antialias};
}

/// Resizes the last two dimensions together, and then each of the others as if those behind it were
/// the channels of a channels-last image.
inline Var resized_reals(const Var& x, const std::vector<Resizing>& sides) {
  constexpr const char* name = "interpolate";
  if (x.dims() == 4) return resized_images(x, sides[0], sides[1]);
  const Resizing down = sides.size() > 1 ? sides[sides.size() - 2] : Resizing{};
  const int inner = std::max(x.dims() - 2, 2);
  Shape shape = x.shape();
  Var y = reshaped(name, x, {shape[0], shape.product(1, inner), down.from, shape.back()});
  y = resized_images(y, down, sides.back());
  for (int d = inner; d < x.dims(); ++d) shape[d] = sides[d - 2].to;
  for (int d = inner - 1; d >= 2; --d) {
    y = reshaped(name, y, {shape.product(0, d), 1, shape[d], shape.product(d + 1, x.dims())});
    y = resized_images(permuted(name, y, {0, 3, 1, 2}), Resizing{}, sides[d - 2]);
    y = permuted(name, y, {0, 2, 3, 1});
    shape[d] = sides[d - 2].to;
  }
  y = reshaped(name, y, shape);
  y.set_view_of({});
  return y;
}

LOCKSTEP_INLINE Var interpolate(const Var& x, const InterpolateOptions& options) {
  constexpr const char* name = "interpolate";
  const ResizeFilter filter = checked_filter(x, options);
  if (options.size.empty() == options.scale_factor.empty()) {
    fail(name, ": give exactly one of size and scale_factor");
  }
  const auto given = static_cast<int>(options.size.size() + options.scale_factor.size());
  if (x.dims() < 3 || (given != 1 && given != x.dims() - 2)) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), " and ", given,
                     " sizes or factors are given; give [batch, channels, ...], ",
                     "and one for each further dimension");
  }
  std::vector<Resizing> sides;
  for (int d = 2; d < x.dims(); ++d) sides.push_back(resizing_along(x.shape(), d, filter, options));
  const Sharding sharding = layer_sharding(name, x, 2, true);
  const Composite steps(name);
  if (is_floating(x.dtype())) return with_sharding(resized_reals(x, sides), sharding);
  Var result = x;
  for (int d = x.dims() - 1; d >= 2; --d) {
    std::vector<std::int64_t> positions;
    for (const Resizing::Tap& tap : sides[d - 2].taps()) positions.push_back(tap.from);
    result = resampled(result, d, positions);
  }
  return with_sharding(std::move(result), sharding);
}

LOCKSTEP_INLINE std::string interpolation_repr(const InterpolateOptions& options) {
  std::string text;
  for (const double factor : options.scale_factor) {
    text += concat(text.empty() ? "scale_factor=" : ", ", factor);
  }
  if (text.empty()) text = concat("size=", options.size);
  if (options.mode != "nearest") text += ", mode=" + options.mode;
  if (options.align_corners) text += ", align_corners=true";
  return options.antialias ? text + ", antialias=true" : text;
}

}  // namespace lockstep::detail
