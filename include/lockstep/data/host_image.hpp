#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/philox.hpp"
#include "lockstep/replica/generator.hpp"
#include "lockstep/tensor/tensor.hpp"

// What the transforms share: their checks, their random numbers, and windows of an image.
namespace lockstep::detail::images {

inline void check_on_host(const char* operation, const AnyTensor& image, int least_dims) {
  if (!image.device().is_cpu()) {
    fail<DeviceError>(operation, ": the image is on ", image.device(), "; transforms work on the ",
                      "host, so keep the data set there and move the batches");
  }
  if (image.dim() < least_dims) {
    fail<ShapeError>(operation, ": shape ", image.shape(), " is not [channels, height, width]");
  }
}

/// Checks that `image` is on the CPU and has enough dimensions, and returns it in row-major order.
inline Array host_image(const char* operation, const AnyTensor& image, int least_dims) {
  check_on_host(operation, image, least_dims);
  return as_row_major(detail::var(image).array());
}

inline void check_has_pixels(const char* operation, const View& image) {
  if (image.numel() > 0) return;
  fail<ShapeError>(operation, ": the image ", image.shape, " has no pixels; leave it out");
}

inline void check_size(const char* operation, Pair size) {
  if (size.height >= 1 && size.width >= 1) return;
  fail(operation, ": size ", size, " must be at least 1");
}

inline void check_probability(const char* operation, double p) {
  if (!(p >= 0 && p <= 1)) fail(operation, ": p is ", p, "; it must be from 0 to 1");
}

inline void check_range(const char* operation, const char* option, std::pair<double, double> range,
                        double least, double most) {
  const auto [low, high] = range;
  if (least <= low && low <= high && high <= most && std::isfinite(high - low)) return;
  fail(operation, ": ", option, " is from ", low, " to ", high, "; it must be a finite range, ",
       "with the lower end first, between ", least, " and ", most);
}

/// Checks a value that is to be written to pixels of `dtype`.
inline double checked_fill(const char* operation, double fill, DType dtype) {
  const double most = dtype == DType::uint8 ? 255 : dtype == DType::boolean ? 1 : 0x1p62;
  if (is_floating(dtype) || (fill <= most && fill >= (dtype == DType::int64 ? -most : 0))) {
    return fill;
  }
  fail(operation, ": pixels of ", dtype, " cannot hold ", fill,
       "; choose another value, or cast them first");
}

/// Returns a value for each channel, of `values` that have one for each or one for all.
inline std::vector<double> for_each_channel(const char* operation, std::vector<double> values,
                                            const View& image) {
  const std::int64_t channels = image.dims() > 2 ? image.shape[image.dims() - 3] : 1;
  if (values.size() != 1 && std::ssize(values) != channels) {
    fail<ShapeError>(operation, ": the image ", image.shape, " has ", channels, " channels, but ",
                     values.size(), " values are given; give one, or one for each channel");
  }
  for (const double value : values) checked_fill(operation, value, image.dtype);
  const double first = values.front();
  values.resize(channels, first);
  return values;
}

/// Takes one draw from the thread's generator, which inside a loader belongs to the current sample.
inline RandomBits draw_on_host() {
  const RandomState state = take_draw();
  return philox(state.seed, 0, state.count);
}

inline double draw_uniform(double low = 0, double high = 1) {
  return low + (high - low) * (static_cast<double>(draw_on_host().low >> 11U) * 0x1p-53);
}

/// Draws a number whose logarithm is uniform, so that a ratio and its inverse are equally likely.
inline double draw_ratio(std::pair<double, double> range) {
  return std::exp(draw_uniform(std::log(range.first), std::log(range.second)));
}

/// Draws the top left corner of a window that lies inside an image.
inline Pair draw_corner(Pair image, Pair window) {
  const RandomBits bits = draw_on_host();
  return {static_cast<std::int64_t>(bits.low % (image.height - window.height + 1)),
          static_cast<std::int64_t>(bits.high % (image.width - window.width + 1))};
}

/// Rounds as Python does, with halves going to the even number.
inline std::int64_t rounded(double value) { return std::llrint(std::min(value, 0x1p62)); }

inline Pair size_of_image(const View& image) {
  return {image.shape[image.dims() - 2], image.shape.back()};
}

inline Shape with_size(Shape shape, Pair size) {
  shape[shape.dims() - 2] = size.height;
  shape[shape.dims() - 1] = size.width;
  return shape;
}

/// Returns a view of a window that lies inside the image.
inline Array view_of_window(const Array& image, Pair corner, Pair size) {
  const Array rows = narrowed(image, image.dims() - 2, corner.height, size.height);
  return narrowed(rows, image.dims() - 1, corner.width, size.width);
}

/// Copies the window of `size` whose top left corner is at `corner`. Where the window lies outside
/// the image, it holds `fill`.
inline Array window_of(Array image, Pair corner, Pair size, Scalar fill) {
  const Shape shape = with_size(image.shape, size);
  const int rows = shape.dims() - 2;
  const Array window = full_array(shape, fill, image.dtype, image.device());
  Array inside = window;
  for (const int dim : {rows, rows + 1}) {
    const std::int64_t start = dim == rows ? corner.height : corner.width;
    const std::int64_t first = std::max<std::int64_t>(start, 0);
    const std::int64_t length = std::min(start + shape[dim], image.shape[dim]) - first;
    if (length <= 0) return window;
    narrow_view(image, dim, first, length);
    narrow_view(inside, dim, first - start, length);
  }
  if (inside.numel() > 0) copy_array(inside, image);
  return window;
}

/// Returns the elements in row-major order and in `dtype`, with no copy if they already are so.
inline Array dense_as(const Array& in, DType dtype) {
  return in.dtype == dtype ? as_row_major(in) : converted(in, row_major_strides(in.shape), dtype);
}

}  // namespace lockstep::detail::images
