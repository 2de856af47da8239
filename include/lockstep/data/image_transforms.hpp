#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/data/geometric_transform.hpp"
#include "lockstep/tensor/creation.hpp"

// torchvision's transforms, for one image [channels, height, width] in host memory. They have no
// gradient, and never change their argument. Inside a loader, their random numbers belong to the
// sample. More are in resize_transforms.hpp, rotation.hpp, color_jitter.hpp and erasing.hpp.
namespace lockstep {
namespace detail {

Var bytes_to_reals(const AnyTensor& image, DType dtype);

}  // namespace detail

namespace data {

/// The options of `RandomCrop`.
struct RandomCropOptions {
  /// The padding above and below, and then the padding left and right.
  Pair padding = 0;
  /// What the image is padded with.
  double fill = 0;
  /// Whether to pad an image that is still too small, on both sides, in place of refusing it.
  bool pad_if_needed = false;
  /// What a mask is padded with, such as the label that the loss ignores.
  double mask_fill = 0;
};

/// Pads the image, then cuts a window of `size` from a random place. Call it with an image, or with
/// an image and its mask.
class RandomCrop : public detail::GeometricTransform<RandomCrop> {
 public:
  /// `size` is one number for a square, or `{height, width}`.
  explicit RandomCrop(Pair size, const RandomCropOptions& options = {});

 private:
  friend detail::GeometricTransform<RandomCrop>;
  static constexpr const char* name = "RandomCrop";
  void apply(detail::ImageAndMask& both) const;

  Pair size_;
  RandomCropOptions options_;
};

/// Flips the image from left to right, with probability `p`. Call it with an image, or with an
/// image and its mask.
class RandomHorizontalFlip : public detail::GeometricTransform<RandomHorizontalFlip> {
 public:
  /// `p` is from 0 to 1.
  explicit RandomHorizontalFlip(double p = 0.5);

 private:
  friend detail::GeometricTransform<RandomHorizontalFlip>;
  static constexpr const char* name = "RandomHorizontalFlip";
  void apply(detail::ImageAndMask& both) const;

  double p_;
};

/// Flips the image from top to bottom, with probability `p`. Call it with an image, or with an
/// image and its mask.
class RandomVerticalFlip : public detail::GeometricTransform<RandomVerticalFlip> {
 public:
  /// `p` is from 0 to 1.
  explicit RandomVerticalFlip(double p = 0.5);

 private:
  friend detail::GeometricTransform<RandomVerticalFlip>;
  static constexpr const char* name = "RandomVerticalFlip";
  void apply(detail::ImageAndMask& both) const;

  double p_;
};

/// Turns bytes from 0 to 255 into real numbers from 0 to 1, as torchvision's `ToTensor` does.
template <Floating T = float>
struct ToFloat {
  /// Converts a tensor of any shape on the CPU.
  Tensor<T> operator()(const Tensor<std::uint8_t>& image) const {
    return detail::typed<T>(detail::bytes_to_reals(image, detail::dtype_of<T>));
  }
};

/// Computes `(image - mean) / deviation`, with a value for each channel or one for all channels.
/// The image is real, and no deviation may be 0.
class Normalize {
 public:
  /// The two lists have the same length, and no deviation is 0.
  Normalize(std::vector<double> mean, std::vector<double> deviation);

  /// Normalises a real image `[..., channels, height, width]` on the CPU.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    static_assert(Floating<T>, "lockstep: Normalize needs real numbers; put ToFloat() before it");
    return detail::typed<T>(applied(image));
  }

 private:
  detail::Var applied(const AnyTensor& image) const;

  std::vector<double> mean_;
  std::vector<double> deviation_;
};

}  // namespace data
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/image_transforms-inl.hpp"
#endif
