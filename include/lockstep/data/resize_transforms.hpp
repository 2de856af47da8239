#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/data/geometric_transform.hpp"
#include "lockstep/data/transformed.hpp"

namespace lockstep {
namespace data {

/// The options of `Resize`.
struct ResizeOptions {
  /// Or "bicubic", "nearest" or "nearest-exact". A mask takes "nearest" in place of the first two.
  std::string interpolation = "bilinear";
  /// With one number as the size, the most that the longer side may become. The shorter side is
  /// then less than that number.
  std::optional<std::int64_t> max_size{};
  /// Whether "bilinear" and "bicubic" average all the pixels that shrink into one.
  bool antialias = true;
};

/// Scales an image of bytes or real numbers. Call it with an image, or with an image and its mask.
///
///     auto small = Resize(256)(image);
class Resize : public detail::GeometricTransform<Resize> {
 public:
  /// Scales the shorter side to `size`, and keeps the proportions.
  explicit Resize(std::int64_t size, const ResizeOptions& options = {});
  /// Scales to exactly `{height, width}`.
  explicit Resize(Pair size, const ResizeOptions& options = {});

 private:
  friend detail::GeometricTransform<Resize>;
  static constexpr const char* name = "Resize";
  void apply(detail::ImageAndMask& both) const;

  Pair size_;
  bool keeps_proportions_;
  ResizeOptions options_;
};

/// The options of `CenterCrop`.
struct CenterCropOptions {
  double fill = 0;       ///< What an image that is too small is padded with.
  double mask_fill = 0;  ///< The same for a mask, such as the label that the loss ignores.
};

/// Cuts a window from the middle, and pads an image that is smaller. Call it with an image, or with
/// an image and its mask.
class CenterCrop : public detail::GeometricTransform<CenterCrop> {
 public:
  /// `size` is one number for a square, or `{height, width}`.
  explicit CenterCrop(Pair size, const CenterCropOptions& options = {});

 private:
  friend detail::GeometricTransform<CenterCrop>;
  static constexpr const char* name = "CenterCrop";
  void apply(detail::ImageAndMask& both) const;

  Pair size_;
  CenterCropOptions options_;
};

/// The options of `RandomResizedCrop`.
struct RandomResizedCropOptions {
  /// The range of the window's share of the image's area.
  std::pair<double, double> scale{0.08, 1.0};
  /// The range of the window's width divided by its height. Its logarithm is uniform.
  std::pair<double, double> ratio{3.0 / 4, 4.0 / 3};
  /// Or "bicubic", "nearest" or "nearest-exact". A mask takes "nearest" in place of the first two.
  std::string interpolation = "bilinear";
  /// Whether "bilinear" and "bicubic" average all the pixels that shrink into one.
  bool antialias = true;
};

}  // namespace data

namespace detail {

struct ImageWindow {
  Pair corner;
  Pair size;
};

/// The two halves of `RandomResizedCrop`, between which a decoder can read just the window.
struct ResizedCropping {
  ImageWindow draw_window(Pair image) const;
  Var resized(const Array& window, bool is_mask) const;

  Pair size;
  data::RandomResizedCropOptions options;
};

}  // namespace detail

namespace data {

/// Cuts a window of random area and proportions, and scales it to `size`. If ten draws do not fit
/// in the image, it takes the largest central window that `ratio` allows. Call it with an image, or
/// with an image and its mask.
class RandomResizedCrop : public detail::GeometricTransform<RandomResizedCrop> {
 public:
  /// `size` is one number for a square, or `{height, width}`.
  explicit RandomResizedCrop(Pair size, const RandomResizedCropOptions& options = {});

 private:
  friend detail::GeometricTransform<RandomResizedCrop>;
  template <class, class>
  friend struct detail::FusedRead;
  static constexpr const char* name = "RandomResizedCrop";
  void apply(detail::ImageAndMask& both) const;

  detail::ResizedCropping cropping_;
};

}  // namespace data
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/resize_transforms-inl.hpp"
#endif
