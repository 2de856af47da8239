#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/data/host_image.hpp"
#include "lockstep/data/image_transforms.hpp"

namespace lockstep {
namespace detail {
namespace images {

/// Reverses each row of `width` bytes. The back end's copy has wide vectors only for float.
inline void mirror_bytes(std::uint8_t* out, const std::uint8_t* in, std::int64_t count,
                         std::int64_t width) {
  cpu::vectorized<float>([=]() LOCKSTEP_IN_LOOP {
    for (std::int64_t row = 0; row < count; row += width) {
      cpu::for_each_lane(width, [&](std::int64_t i) { out[row + i] = in[row + width - 1 - i]; });
    }
  });
}

/// Reverses the dimension that is `from_end` places from the end.
inline void flip_both(ImageAndMask& both, int from_end) {
  for (Var* part : {&both.image, &both.mask}) {
    if (!part->defined()) continue;
    const Array in = as_row_major(part->array());
    const Array out = empty_array(in.shape, in.dtype, in.device());
    if (from_end == 1 && in.dtype == DType::uint8) {
      mirror_bytes(out.as<std::uint8_t>(), in.as<std::uint8_t>(), in.numel(), in.shape.back());
    } else {
      out.queue().copy(out, reversed_view(in, in.dims() - from_end));
    }
    *part = Var(out);
  }
}

/// Computes `(in - mean) / deviation` for `count` elements.
template <class To, class From>
void standardise(To* out, const From* in, std::int64_t count, To mean, To deviation) {
  cpu::vectorized_widest<To>([=]() LOCKSTEP_IN_LOOP {
    cpu::for_each_lane(count, [&](std::int64_t i) { out[i] = (in[i] - mean) / deviation; });
  });
}

}  // namespace images

LOCKSTEP_INLINE Var bytes_to_reals(const AnyTensor& image, DType dtype) {
  const Array in = images::host_image("ToFloat", image, 0);
  const Array out = empty_array(in.shape, wide(dtype), in.device());
  if (dtype == DType::float64) {
    images::standardise(out.as<double>(), in.as<std::uint8_t>(), in.numel(), 0.0, 255.0);
  } else {
    images::standardise(out.as<float>(), in.as<std::uint8_t>(), in.numel(), 0.F, 255.F);
  }
  return Var(images::dense_as(out, dtype));
}

}  // namespace detail

namespace data {

LOCKSTEP_INLINE RandomCrop::RandomCrop(Pair size, const RandomCropOptions& options)
    : size_(size), options_(options) {
  const Pair padding = options.padding;
  if (size.height < 1 || size.width < 1 || padding.height < 0 || padding.width < 0) {
    detail::fail("RandomCrop: size ", size, " must be at least 1, and padding ", padding,
                 " at least 0");
  }
}

LOCKSTEP_INLINE void RandomCrop::apply(detail::ImageAndMask& both) const {
  namespace images = detail::images;
  const Pair own = both.size();
  Pair padding = options_.padding;
  if (options_.pad_if_needed) {
    padding.height += std::max<std::int64_t>(size_.height - own.height - 2 * padding.height, 0);
    padding.width += std::max<std::int64_t>(size_.width - own.width - 2 * padding.width, 0);
  }
  const Pair padded{own.height + 2 * padding.height, own.width + 2 * padding.width};
  if (padded.height < size_.height || padded.width < size_.width) {
    detail::fail<ShapeError>("RandomCrop: a window of ", size_, " does not fit in an image of ",
                             both.image.shape(), " with padding ", padding,
                             "; pad more, crop less, or set .pad_if_needed");
  }
  const Pair drawn = images::draw_corner(padded, size_);
  const Pair corner{drawn.height - padding.height, drawn.width - padding.width};
  both.image = detail::Var(images::window_of(both.image.array(), corner, size_, options_.fill));
  if (!both.mask.defined()) return;
  const double fill = images::checked_fill(name, options_.mask_fill, both.mask.dtype());
  both.mask = detail::Var(images::window_of(both.mask.array(), corner, size_, fill));
}

LOCKSTEP_INLINE RandomHorizontalFlip::RandomHorizontalFlip(double p) : p_(p) {
  detail::images::check_probability(name, p);
}

LOCKSTEP_INLINE void RandomHorizontalFlip::apply(detail::ImageAndMask& both) const {
  if (detail::images::draw_uniform() < p_) detail::images::flip_both(both, 1);
}

LOCKSTEP_INLINE RandomVerticalFlip::RandomVerticalFlip(double p) : p_(p) {
  detail::images::check_probability(name, p);
}

LOCKSTEP_INLINE void RandomVerticalFlip::apply(detail::ImageAndMask& both) const {
  if (detail::images::draw_uniform() < p_) detail::images::flip_both(both, 2);
}

LOCKSTEP_INLINE Normalize::Normalize(std::vector<double> mean, std::vector<double> deviation)
    : mean_(std::move(mean)), deviation_(std::move(deviation)) {
  if (mean_.empty() || mean_.size() != deviation_.size()) {
    detail::fail("Normalize: there are ", mean_.size(), " means and ", deviation_.size(),
                 " deviations; give one of each, or one of each for every channel");
  }
  for (const double value : deviation_) {
    if (!(std::abs(value) > 0)) detail::fail("Normalize: cannot divide by a deviation of ", value);
  }
}

LOCKSTEP_INLINE detail::Var Normalize::applied(const AnyTensor& image) const {
  namespace images = detail::images;
  const detail::Array in =
      images::dense_as(images::host_image("Normalize", image, 3), detail::wide(image.dtype()));
  if (mean_.size() != 1 && std::ssize(mean_) != image.size(-3)) {
    detail::fail<ShapeError>("Normalize: the image ", image.shape(), " has ", image.size(-3),
                             " channels, but there are means for ", mean_.size());
  }
  const detail::Array out = detail::empty_array(in.shape, in.dtype, in.device());
  const std::int64_t area = image.size(-2) * image.size(-1);
  for (std::int64_t start = 0, end = in.numel(); start < end; start += area) {
    const std::size_t channel = static_cast<std::size_t>(start / area) % mean_.size();
    if (in.dtype == DType::float64) {
      images::standardise(out.as<double>() + start, in.as<double>() + start, area, mean_[channel],
                          deviation_[channel]);
    } else {
      images::standardise<float>(out.as<float>() + start, in.as<float>() + start, area,
                                 mean_[channel], deviation_[channel]);
    }
  }
  return detail::Var(images::dense_as(out, image.dtype()));
}

}  // namespace data
}  // namespace lockstep
