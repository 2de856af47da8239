#pragma once

#include <string>
#include <vector>

#include "lockstep/data/geometric_transform.hpp"

namespace lockstep::data {

/// The options of `RandomRotation`.
struct RandomRotationOptions {
  /// Or "bilinear". A mask always takes "nearest".
  std::string interpolation = "nearest";
  /// Whether the result grows to hold the whole image. That assumes a turn about the middle.
  bool expand = false;
  /// The point `{x, y}` to turn about, in pixels from the top left corner. It is the middle if
  /// empty.
  std::vector<double> center{};
  /// What the corners outside the image hold: one value, or one for each channel.
  detail::ChannelValues fill = 0;
  /// The same for a mask, such as the label that the loss ignores.
  double mask_fill = 0;
};

/// Turns the image anticlockwise by a random angle. Call it with an image, or with an image and its
/// mask.
///
///     auto [x, y] = RandomRotation(15, {.mask_fill = 255})(image, mask);
class RandomRotation : public detail::GeometricTransform<RandomRotation> {
 public:
  /// `degrees` is the range `{least, most}`, or one number `d` for `{-d, d}`.
  explicit RandomRotation(detail::Spread degrees, const RandomRotationOptions& options = {});

 private:
  friend detail::GeometricTransform<RandomRotation>;
  static constexpr const char* name = "RandomRotation";
  void apply(detail::ImageAndMask& both) const;

  detail::Spread degrees_;
  RandomRotationOptions options_;
};

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/rotation-inl.hpp"
#endif
