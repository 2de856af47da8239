#pragma once

#include <cstddef>
#include <utility>

#include "lockstep/data/geometric_transform.hpp"

namespace lockstep {
namespace detail {

/// A number, a list of numbers or a word. The word is an array, so that 0 is not taken for one.
struct ErasingValue : ChannelValues {
  using ChannelValues::ChannelValues;
  template <std::size_t N>
  ErasingValue(const char (&word)[N]) : ChannelValues(0.0), is_random(true) {
    check_word(word);
  }

  static void check_word(const char* word);

  bool is_random = false;
};

}  // namespace detail

namespace data {

/// The options of `RandomErasing`.
struct RandomErasingOptions {
  /// The probability of erasing anything.
  double p = 0.5;
  /// The range of the rectangle's share of the image's area, between 0 and 1.
  std::pair<double, double> scale{0.02, 0.33};
  /// The range of the rectangle's height divided by its width. Its logarithm is uniform.
  std::pair<double, double> ratio{0.3, 3.3};
  /// One number, one for each channel, or "random" for standard normal noise in a real image.
  detail::ErasingValue value = 0;
};

/// Overwrites a random rectangle in a copy of the image. If ten draws do not fit in the image, it
/// erases nothing. It usually comes after `Normalize`.
///
///     auto erased = RandomErasing({.p = 0.25, .value = "random"})(image);
class RandomErasing {
 public:
  /// Without options it writes zeros to every second image.
  explicit RandomErasing(const RandomErasingOptions& options = {});

  /// Erases in an image `[..., channels, height, width]` on the CPU.
  template <class T>
  Tensor<T> operator()(const Tensor<T>& image) const {
    return detail::typed<T>(applied(image));
  }

 private:
  detail::Var applied(const AnyTensor& image) const;

  RandomErasingOptions options_;
};

}  // namespace data
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/erasing-inl.hpp"
#endif
