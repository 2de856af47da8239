#pragma once

#include <concepts>
#include <cstddef>
#include <tuple>
#include <utility>

#include "lockstep/data/transformed.hpp"

namespace lockstep {
namespace detail {

template <std::size_t First = 0, class Image, class Mask, class... Steps>
auto apply_with_mask(Image image, Mask mask, const std::tuple<Steps...>& steps) {
  if constexpr (First == sizeof...(Steps)) {
    return std::pair(std::move(image), std::move(mask));
  } else if constexpr (std::invocable<decltype(std::get<First>(steps)), Image, Mask>) {
    auto both = std::get<First>(steps)(std::move(image), std::move(mask));
    return apply_with_mask<First + 1>(std::move(std::get<0>(both)), std::move(std::get<1>(both)),
                                      steps);
  } else {
    return apply_with_mask<First + 1>(std::get<First>(steps)(std::move(image)), std::move(mask),
                                      steps);
  }
}

/// The one step of `transform_with_mask`, which runs the user's steps on the whole sample.
template <class... Steps>
struct WithMask {
  template <class Image, class Mask>
  auto change(std::pair<Image, Mask> sample) const {
    return apply_with_mask(std::move(sample.first), std::move(sample.second), steps);
  }

  template <class Image, class Mask, class... Rest>
  auto change(std::tuple<Image, Mask, Rest...> sample) const {
    const auto rebuild = [this](Image& image, Mask& mask, Rest&... rest) {
      auto both = apply_with_mask(std::move(image), std::move(mask), steps);
      return std::make_tuple(std::move(both.first), std::move(both.second), std::move(rest)...);
    };
    return std::apply(rebuild, sample);
  }

  std::tuple<Steps...> steps;
};

template <class... Steps>
inline constexpr bool changes_whole_sample<WithMask<Steps...>> = true;

}  // namespace detail

namespace data {

/// Does as `transform` for a data set whose pairs or tuples start with an image and its mask. A
/// step that can be called with both, as the crops, flips, `Resize` and `RandomRotation` can, gets
/// and returns both. Any other step gets only the image.
///
///     auto augmented = transform_with_mask(scenes, RandomResizedCrop(256), ToFloat());
template <class Source, class... Steps>
auto transform_with_mask(Source&& dataset, Steps... steps) {
  return data::transform(std::forward<Source>(dataset),
                         detail::WithMask<Steps...>{std::tuple<Steps...>(std::move(steps)...)});
}

}  // namespace data
}  // namespace lockstep
