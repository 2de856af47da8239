#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "lockstep/data/dataset.hpp"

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

template <class Image, class Mask>
auto change_with_mask(std::pair<Image, Mask> sample, const auto& steps) {
  return apply_with_mask(std::move(sample.first), std::move(sample.second), steps);
}

template <class Image, class Mask, class... Rest>
auto change_with_mask(std::tuple<Image, Mask, Rest...> sample, const auto& steps) {
  const auto rebuild = [&](Image& image, Mask& mask, Rest&... rest) {
    auto both = apply_with_mask(std::move(image), std::move(mask), steps);
    return std::make_tuple(std::move(both.first), std::move(both.second), std::move(rest)...);
  };
  return std::apply(rebuild, sample);
}

}  // namespace detail

namespace data {

/// The data set that `transform_with_mask` returns. Workers call its steps from several threads at
/// once.
template <Dataset D, class... Steps>
class TransformedWithMask {
 public:
  /// Shares `dataset`. `transform_with_mask` is the usual way to make one.
  explicit TransformedWithMask(std::shared_ptr<D> dataset, Steps... steps)
      : dataset_(std::move(dataset)), steps_(std::move(steps)...) {}

  /// Returns the number of samples.
  std::int64_t size() const { return static_cast<std::int64_t>(dataset_->size()); }

  /// Reads a sample, and passes its image and mask through the steps.
  auto get(std::int64_t index) const {
    return detail::change_with_mask(detail::sample_at(*dataset_, index), steps_);
  }

  /// Joins samples with the data set's own `collate`, if it has one.
  template <class Sample>
    requires requires(D& dataset, std::vector<Sample> all) { dataset.collate(std::move(all)); }
  auto collate(std::vector<Sample> samples) const {
    return dataset_->collate(std::move(samples));
  }

  /// Returns the fingerprint of the data set that is transformed, or 0 if it has none.
  std::uint64_t dataset_fingerprint() const { return detail::fingerprint_of(*dataset_); }

 private:
  std::shared_ptr<D> dataset_;
  std::tuple<Steps...> steps_;
};

/// Does as `transform` for a data set whose pairs or tuples start with an image and its mask. A
/// step that can be called with both, as the crops, flips, `Resize` and `RandomRotation` can, gets
/// and returns both. Any other step gets only the image.
///
///     auto augmented = transform_with_mask(scenes, RandomResizedCrop(256), ToFloat());
template <class Source, class... Steps>
auto transform_with_mask(Source&& dataset, Steps... steps) {
  return TransformedWithMask<detail::DatasetOf<Source>, Steps...>(
      detail::share_dataset(std::forward<Source>(dataset)), std::move(steps)...);
}

}  // namespace data
}  // namespace lockstep
