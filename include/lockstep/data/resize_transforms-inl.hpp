#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "lockstep/data/host_image.hpp"
#include "lockstep/data/resize_bytes.hpp"
#include "lockstep/data/resize_transforms.hpp"
#include "lockstep/ops/interpolate.hpp"

namespace lockstep {
namespace detail {
namespace images {

inline void check_interpolation(const char* operation, const std::string& mode) {
  if (mode == "bilinear" || mode == "bicubic" || mode == "nearest" || mode == "nearest-exact") {
    return;
  }
  fail(operation, ": interpolation is '", mode,
       "'; choose bilinear, bicubic, nearest or nearest-exact");
}

inline Var resized(const char* operation, Array in, Pair size, const std::string& interpolation,
                   bool antialias, bool is_mask) {
  check_has_pixels(operation, in);
  const Pair own = size_of_image(in);
  if (own == size) return Var(as_row_major(in));
  const Shape shape = with_size(in.shape, size);
  const Shape planes{in.numel() / (own.height * own.width), own.height, own.width};
  if (in.dims() != 3) in = relabelled(as_row_major(in), planes);
  const bool is_nearest = interpolation.starts_with("nearest");
  const bool blends = !is_nearest && !is_mask;
  if (blends && in.dtype == DType::uint8) {
    const auto filter = interpolation == "bicubic" ? ResizeFilter::cubic : ResizeFilter::linear;
    return Var(relabelled(resized_bytes(in, size, filter, antialias), shape));
  }
  if (blends && !is_floating(in.dtype)) {
    fail(operation, ": pixels of ", in.dtype, " cannot be blended; pass a mask as the second ",
         "argument, choose the interpolation nearest, or convert with cast<float>(x)");
  }
  const InterpolateOptions options{.size = {size.height, size.width},
                                   .mode = blends || is_nearest ? interpolation : "nearest",
                                   .antialias = blends && antialias};
  const Var batch(relabelled(as_row_major(in), {1, planes[0], own.height, own.width}));
  return Var(relabelled(as_row_major(detail::interpolate(batch, options).array()), shape));
}

}  // namespace images

LOCKSTEP_INLINE ImageWindow ResizedCropping::draw_window(Pair image) const {
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double share = images::draw_uniform(options.scale.first, options.scale.second);
    const double ratio = images::draw_ratio(options.ratio);
    const Pair window{images::rounded(std::sqrt(height * width * share / ratio)),
                      images::rounded(std::sqrt(height * width * share * ratio))};
    if (window.height > 0 && window.height <= image.height && window.width > 0 &&
        window.width <= image.width) {
      return {images::draw_corner(image, window), window};
    }
  }
  const auto fitted = [](double side, std::int64_t most) {
    return std::min(std::max<std::int64_t>(images::rounded(side), 1), most);
  };
  const Pair window{fitted(width / options.ratio.first, image.height),
                    fitted(height * options.ratio.second, image.width)};
  return {{(image.height - window.height) / 2, (image.width - window.width) / 2}, window};
}

LOCKSTEP_INLINE Var ResizedCropping::resized(const Array& window, bool is_mask) const {
  return images::resized("RandomResizedCrop", window, size, options.interpolation,
                         options.antialias, is_mask);
}

}  // namespace detail

namespace data {

LOCKSTEP_INLINE Resize::Resize(std::int64_t size, const ResizeOptions& options)
    : size_(size), keeps_proportions_(true), options_(options) {
  detail::images::check_size(name, size);
  detail::images::check_interpolation(name, options.interpolation);
  if (options.max_size && *options.max_size <= size) {
    detail::fail("Resize: max_size is ", *options.max_size, "; it must exceed the size, ", size);
  }
}

LOCKSTEP_INLINE Resize::Resize(Pair size, const ResizeOptions& options)
    : size_(size), keeps_proportions_(false), options_(options) {
  detail::images::check_size(name, size);
  detail::images::check_interpolation(name, options.interpolation);
  if (options.max_size) {
    detail::fail("Resize: max_size has no meaning with the exact size ", size,
                 "; leave it out, or give one number as the size");
  }
}

LOCKSTEP_INLINE void Resize::apply(detail::ImageAndMask& both) const {
  namespace images = detail::images;
  images::check_has_pixels(name, both.image.array());
  Pair size = size_;
  if (keeps_proportions_) {
    const Pair own = both.size();
    const auto scaled = [](std::int64_t side, std::int64_t to, std::int64_t from) {
      const double exact = static_cast<double>(side) * static_cast<double>(to) / from;
      return static_cast<std::int64_t>(std::clamp(exact, 1.0, 0x1p62));
    };
    std::int64_t shorter = size_.height;
    std::int64_t longer =
        scaled(std::max(own.height, own.width), shorter, std::min(own.height, own.width));
    if (options_.max_size && longer > *options_.max_size) {
      shorter = scaled(shorter, *options_.max_size, longer);
      longer = *options_.max_size;
    }
    size = own.width <= own.height ? Pair(longer, shorter) : Pair(shorter, longer);
  }
  for (detail::Var* part : {&both.image, &both.mask}) {
    if (!part->defined()) continue;
    *part = images::resized(name, part->array(), size, options_.interpolation, options_.antialias,
                            part == &both.mask);
  }
}

LOCKSTEP_INLINE CenterCrop::CenterCrop(Pair size, const CenterCropOptions& options)
    : size_(size), options_(options) {
  detail::images::check_size(name, size);
}

LOCKSTEP_INLINE void CenterCrop::apply(detail::ImageAndMask& both) const {
  namespace images = detail::images;
  // torchvision rounds half of what it cuts off to the even number, and half of a padding down.
  const auto half = [](std::int64_t excess) {
    return excess < 0 ? excess / 2 : images::rounded(static_cast<double>(excess) / 2);
  };
  const Pair corner{half(both.size().height - size_.height), half(both.size().width - size_.width)};
  for (detail::Var* part : {&both.image, &both.mask}) {
    if (!part->defined()) continue;
    const double fill = images::checked_fill(
        name, part == &both.mask ? options_.mask_fill : options_.fill, part->dtype());
    *part = detail::Var(images::window_of(part->array(), corner, size_, fill));
  }
}

LOCKSTEP_INLINE RandomResizedCrop::RandomResizedCrop(Pair size,
                                                     const RandomResizedCropOptions& options)
    : cropping_{size, options} {
  using Limits = std::numeric_limits<double>;
  detail::images::check_size(name, size);
  detail::images::check_interpolation(name, options.interpolation);
  detail::images::check_range(name, "scale", options.scale, 0, Limits::infinity());
  detail::images::check_range(name, "ratio", options.ratio, 1e-9, 1e9);
}

LOCKSTEP_INLINE void RandomResizedCrop::apply(detail::ImageAndMask& both) const {
  detail::images::check_has_pixels(name, both.image.array());
  const detail::ImageWindow window = cropping_.draw_window(both.size());
  for (detail::Var* part : {&both.image, &both.mask}) {
    if (!part->defined()) continue;
    *part =
        cropping_.resized(detail::images::view_of_window(part->array(), window.corner, window.size),
                          part == &both.mask);
  }
}

}  // namespace data
}  // namespace lockstep
