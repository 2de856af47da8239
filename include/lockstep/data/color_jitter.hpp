#pragma once

#include <concepts>
#include <cstdint>

#include "lockstep/data/geometric_transform.hpp"

namespace lockstep::data {

/// The options of `ColorJitter`. Each is a range `{least, most}`, or one number that says how far
/// the range reaches to each side of no change.
struct ColorJitterOptions {
  detail::Spread brightness{};  ///< A factor of at least 0, where 0 is black and 1 no change.
  detail::Spread contrast{};    ///< A factor of at least 0, where 0 is plain grey and 1 no change.
  detail::Spread saturation{};  ///< A factor of at least 0, where 0 is no colour and 1 no change.
  detail::Spread hue{};         ///< A share of the colour circle from -0.5 to 0.5; 0 is no change.
};

/// Changes the brightness, contrast, saturation and hue by uniform random amounts, in a random
/// order.
///
///     auto changed = ColorJitter({.brightness = 0.4, .hue = {-0.1, 0.05}})(image);
class ColorJitter {
 public:
  /// Without options it changes nothing.
  explicit ColorJitter(const ColorJitterOptions& options = {});

  /// Changes an image `[..., 1 or 3, height, width]` on the CPU, of bytes or of real numbers from 0
  /// to 1. So it belongs before `Normalize`.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    static_assert(Floating<T> || std::same_as<T, std::uint8_t>,
                  "lockstep: ColorJitter takes std::uint8_t or real numbers; convert with cast");
    return detail::typed<T>(applied(image));
  }

 private:
  detail::Var applied(const AnyTensor& image) const;

  /// The options' ranges in their order, by their ends.
  detail::Spread ranges_[4];
};

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/color_jitter-inl.hpp"
#endif
