#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/philox.hpp"
#include "lockstep/replica/generator.hpp"
#include "lockstep/tensor/creation.hpp"

// torchvision's transforms, for one image [channels, height, width] in host memory. They have no
// gradient, and never change their argument.
namespace lockstep {
namespace detail {

/// Checks that `image` is on the CPU and has enough dimensions, and returns it in row-major order.
inline Array host_image(const char* operation, const AnyTensor& image, int least_dims) {
  if (!image.device().is_cpu()) {
    fail<DeviceError>(operation, ": the image is on ", image.device(), "; transforms work on the ",
                      "host, so keep the data set there and move the batches");
  }
  if (image.dim() < least_dims) {
    fail<ShapeError>(operation, ": shape ", image.shape(), " is not [channels, height, width]");
  }
  return as_row_major(var(image).array());
}

/// Takes one draw from the thread's generator, which inside a loader belongs to the current sample.
inline RandomBits draw_on_host() {
  const RandomState state = take_draw();
  return philox(state.seed, 0, state.count);
}

/// Copies the window of `size` whose top left corner is at `corner`. Where the window lies outside
/// the image, it holds `fill`.
inline Array window_of(Array image, Pair corner, Pair size, Scalar fill) {
  Shape shape = image.shape;
  const int rows = shape.dims() - 2;
  shape[rows] = size.height;
  shape[rows + 1] = size.width;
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

}  // namespace detail

namespace data {

/// The options of `RandomCrop`.
struct RandomCropOptions {
  /// The padding above and below, and then the padding left and right.
  Pair padding = 0;
  /// The value of the padding.
  double fill = 0;
};

/// Pads the image, then cuts a window of `size` from a random place. Like the other transforms, it
/// takes one image [channels, height, width] on the CPU, has no gradient, and never changes its
/// argument.
class RandomCrop {
 public:
  explicit RandomCrop(Pair size, const RandomCropOptions& options = {})
      : size_(size), options_(options) {
    const Pair padding = options.padding;
    if (size.height < 1 || size.width < 1 || padding.height < 0 || padding.width < 0) {
      detail::fail("RandomCrop: size ", size, " must be at least 1, and padding ", padding,
                   " at least 0");
    }
  }

  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    const detail::Array pixels = detail::host_image("RandomCrop", image, 2);
    const Pair padding = options_.padding;
    const Pair places{image.size(-2) + 2 * padding.height - size_.height + 1,
                      image.size(-1) + 2 * padding.width - size_.width + 1};
    if (places.height < 1 || places.width < 1) {
      detail::fail<ShapeError>("RandomCrop: a window of ", size_, " does not fit in an image of ",
                               image.shape(), " with padding ", padding,
                               "; pad more, or crop less");
    }
    const detail::RandomBits bits = detail::draw_on_host();
    const Pair corner{static_cast<std::int64_t>(bits.low % places.height) - padding.height,
                      static_cast<std::int64_t>(bits.high % places.width) - padding.width};
    return detail::typed<T>(detail::Var(detail::window_of(pixels, corner, size_, options_.fill)));
  }

 private:
  Pair size_;
  RandomCropOptions options_;
};

/// Flips the image from left to right, with probability `p`.
class RandomHorizontalFlip {
 public:
  explicit RandomHorizontalFlip(double p = 0.5) : p_(p) {
    if (!(p >= 0 && p <= 1)) {
      detail::fail("RandomHorizontalFlip: p is ", p, "; it must be from 0 to 1");
    }
  }

  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    const detail::Array in = detail::host_image("RandomHorizontalFlip", image, 2);
    const double uniform = static_cast<double>(detail::draw_on_host().low >> 11U) * 0x1p-53;
    if (uniform >= p_) return image;
    const detail::Array out = detail::empty_array(in.shape, in.dtype, in.device());
    const std::int64_t width = in.shape.back();
    for (std::int64_t row = 0, end = in.numel(); row < end; row += width) {
      std::reverse_copy(in.as<T>() + row, in.as<T>() + row + width, out.as<T>() + row);
    }
    return detail::typed<T>(detail::Var(out));
  }

 private:
  double p_;
};

/// Turns bytes from 0 to 255 into real numbers from 0 to 1, as torchvision's `ToTensor` does.
template <Floating T = float>
struct ToFloat {
  Tensor<T> operator()(const Tensor<std::uint8_t>& image) const {
    const detail::Array in = detail::host_image("ToFloat", image, 0);
    const detail::Array out = detail::empty_array(in.shape, detail::dtype_of<T>, in.device());
    std::transform(in.as<std::uint8_t>(), in.as<std::uint8_t>() + in.numel(), out.as<T>(),
                   [](std::uint8_t byte) { return static_cast<detail::Wide<T>>(byte) / 255; });
    return detail::typed<T>(detail::Var(out));
  }
};

/// Computes `(image - mean) / deviation`, with a value for each channel or one for all channels.
/// The image is real, and no deviation may be 0.
class Normalize {
 public:
  Normalize(std::vector<double> mean, std::vector<double> deviation)
      : mean_(std::move(mean)), deviation_(std::move(deviation)) {
    if (mean_.empty() || mean_.size() != deviation_.size()) {
      detail::fail("Normalize: there are ", mean_.size(), " means and ", deviation_.size(),
                   " deviations; give one of each, or one of each for every channel");
    }
    for (const double value : deviation_) {
      if (!(std::abs(value) > 0)) {
        detail::fail("Normalize: cannot divide by a deviation of ", value);
      }
    }
  }

  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    static_assert(Floating<T>, "lockstep: Normalize needs real numbers; put ToFloat() before it");
    const detail::Array in = detail::host_image("Normalize", image, 3);
    if (mean_.size() != 1 && std::ssize(mean_) != image.size(-3)) {
      detail::fail<ShapeError>("Normalize: the image ", image.shape(), " has ", image.size(-3),
                               " channels, but there are means for ", mean_.size());
    }
    const detail::Array out = detail::empty_array(in.shape, in.dtype, in.device());
    const std::int64_t area = image.size(-2) * image.size(-1);
    for (std::int64_t start = 0, end = in.numel(); start < end; start += area) {
      const std::size_t channel = static_cast<std::size_t>(start / area) % mean_.size();
      const auto mean = static_cast<detail::Wide<T>>(mean_[channel]);
      const auto deviation = static_cast<detail::Wide<T>>(deviation_[channel]);
      std::transform(in.as<T>() + start, in.as<T>() + start + area, out.as<T>() + start,
                     [=](detail::Wide<T> value) { return (value - mean) / deviation; });
    }
    return detail::typed<T>(detail::Var(out));
  }

 private:
  std::vector<double> mean_;
  std::vector<double> deviation_;
};

}  // namespace data
}  // namespace lockstep
