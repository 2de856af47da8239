#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep::detail {

/// What a geometric transform changes. Both are in host memory, and have the same height and width.
struct ImageAndMask {
  /// `own_mask` is null if there is no mask.
  ImageAndMask(const char* operation, const AnyTensor& own_image, const AnyTensor* own_mask);

  Pair size() const;

  Var image;
  Var mask;
};

/// Gives a transform its two calls. `Step` has a `name`, and an `apply` that draws once for both
/// the image and the mask.
template <class Step>
class GeometricTransform {
 public:
  /// Transforms an image `[..., height, width]`.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    return typed<T>(applied(image, nullptr).image);
  }

  /// Gives an image and its mask `[..., height, width]` the same geometry. The mask may have any
  /// element type, and its values are never blended.
  template <class T, class Label>
  std::pair<Tensor<T>, Tensor<Label>> operator()(const Tensor<T>& image,
                                                 const Tensor<Label>& mask) const {
    const ImageAndMask both = applied(image, &mask);
    return {typed<T>(both.image), typed<Label>(both.mask)};
  }

 private:
  ImageAndMask applied(const AnyTensor& image, const AnyTensor* mask) const {
    ImageAndMask both(Step::name, image, mask);
    static_cast<const Step&>(*this).apply(both);
    return both;
  }
};

/// An option that is one number for all channels, or a list with one for each.
struct ChannelValues {
  ChannelValues(double value);
  ChannelValues(std::initializer_list<double> values);
  ChannelValues(std::vector<double> values);

  std::vector<double> numbers;
};

/// An option that is either the two ends of a range, or one number that says how far the range
/// reaches to each side of the value that changes nothing.
struct Spread {
  Spread() = default;
  Spread(double reach) : low(-reach), high(reach) {}
  Spread(double least, double most) : low(least), high(most), is_relative(false) {}

  double low = 0;
  double high = 0;
  bool is_relative = true;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/geometric_transform-inl.hpp"
#endif
