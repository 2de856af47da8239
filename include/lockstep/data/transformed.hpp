#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/data/dataset.hpp"

namespace lockstep {
namespace detail {

template <std::size_t First = 0, class Value, class... Steps>
auto apply_in_turn(Value value, const std::tuple<Steps...>& steps) {
  if constexpr (First == sizeof...(Steps)) {
    return value;
  } else {
    return apply_in_turn<First + 1>(std::get<First>(steps)(std::move(value)), steps);
  }
}

/// Applies `change` to a sample's input, which is the first member of a tuple or pair, and
/// otherwise the whole sample.
template <class Sample>
auto change_input(Sample sample, const auto& change) {
  return change(std::move(sample));
}

template <class Input, class Target>
auto change_input(std::pair<Input, Target> sample, const auto& change) {
  return std::pair(change(std::move(sample.first)), std::move(sample.second));
}

template <class Input, class... Rest>
auto change_input(std::tuple<Input, Rest...> sample, const auto& change) {
  const auto rebuild = [&](Input& input, Rest&... rest) {
    return std::make_tuple(change(std::move(input)), std::move(rest)...);
  };
  return std::apply(rebuild, sample);
}

/// Whether a lone step has a member `change`, which takes the sample and not just its input.
template <class... Steps>
inline constexpr bool changes_whole_sample = false;

/// A specialisation has a function `get(dataset, index, step)`, which gives the sample after its
/// first step more cheaply than by reading all of it. images.hpp has one.
template <class D, class Step>
struct FusedRead {};

template <class D, class... Steps>
inline constexpr bool has_fused_read = false;
template <class D, class Step, class... Rest>
inline constexpr bool has_fused_read<D, Step, Rest...> =
    requires { &FusedRead<std::remove_const_t<D>, Step>::get; };

}  // namespace detail

namespace data {

/// The data set that `transform` and `transform_with_mask` return. Workers call its steps from
/// several threads at once.
template <Dataset D, class... Steps>
class Transformed {
 public:
  explicit Transformed(std::shared_ptr<D> dataset, Steps... steps)
      : dataset_(std::move(dataset)), steps_(std::move(steps)...) {}

  /// Returns the number of samples, which is that of the wrapped data set.
  std::int64_t size() const { return static_cast<std::int64_t>(dataset_->size()); }

  /// Reads a sample, and passes its input through the steps.
  auto get(std::int64_t index) const {
    constexpr bool is_fused = detail::has_fused_read<D, Steps...>;
    [[maybe_unused]] const auto other_steps = [this](auto input) {
      return detail::apply_in_turn<(is_fused ? 1 : 0)>(std::move(input), steps_);
    };
    if constexpr (detail::changes_whole_sample<Steps...>) {
      return std::get<0>(steps_).change(detail::sample_at(*dataset_, index));
    } else if constexpr (is_fused) {
      using Read =
          detail::FusedRead<std::remove_const_t<D>, std::tuple_element_t<0, decltype(steps_)>>;
      return detail::change_input(Read::get(*dataset_, index, std::get<0>(steps_)), other_steps);
    } else {
      return detail::change_input(detail::sample_at(*dataset_, index), other_steps);
    }
  }

  /// Calls the wrapped data set's own `collate`. It exists only if that does.
  template <class Sample>
    requires detail::Collates<D, Sample>
  auto collate(std::vector<Sample> samples) const {
    return dataset_->collate(std::move(samples));
  }

  /// Returns the fingerprint of the data set that is transformed, or 0 if it has none.
  std::uint64_t dataset_fingerprint() const { return detail::fingerprint_of(*dataset_); }

 private:
  std::shared_ptr<D> dataset_;
  std::tuple<Steps...> steps_;
};

/// Returns a data set whose inputs pass through `steps` in turn when a sample is read. The input is
/// the first member of a tuple or pair, and otherwise the whole sample. `dataset` is moved, copied
/// or shared by the same rules as in `Loader`. A step is any function of the input.
/// ```cpp
/// auto augmented = ls::data::transform(dataset, ls::data::RandomCrop(32, {.padding = 4}),
///                                      ls::data::RandomHorizontalFlip());
/// ```
template <class Source, class... Steps>
auto transform(Source&& dataset, Steps... steps) {
  return Transformed<detail::DatasetOf<Source>, Steps...>(
      detail::share_dataset(std::forward<Source>(dataset)), std::move(steps)...);
}

}  // namespace data
}  // namespace lockstep
