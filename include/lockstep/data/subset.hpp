#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/core/hash.hpp"
#include "lockstep/data/dataset.hpp"
#include "lockstep/data/subset_indices.hpp"
#include "lockstep/data/transformed.hpp"
#include "lockstep/data/weighted_sampler.hpp"

namespace lockstep::data {

/// Some samples of a data set, in a given order. The data set is moved, copied or shared by the
/// same rules as in `Loader`, and copies of the subset share it.
///
///     Subset few(images, {3, 1, 4});
///     Subset last(images, indexing::Slice(-1000));
template <Dataset D>
class Subset {
 public:
  /// `indices` is a braced list, a `std::vector` of integers, a CPU `Tensor<std::int64_t>` of one
  /// dimension, or an `indexing::Slice`, which takes no memory. An index may repeat, and a negative
  /// one counts from the end.
  template <class Source, class Indices = std::initializer_list<std::int64_t>>
  Subset(Source&& dataset, const Indices& indices)
      : dataset_(detail::share_dataset(std::forward<Source>(dataset))),
        indices_(select(static_cast<std::int64_t>(dataset_->size()), indices)) {}

  /// Returns the number of indices.
  std::int64_t size() const { return indices_.size(); }
  /// Returns sample `indices()[index]` of the data set.
  auto get(std::int64_t index) const {
    return detail::sample_at(*dataset_, index_in_dataset(index));
  }

  /// Returns the whole data set.
  D& dataset() const { return *dataset_; }
  /// Returns `indices()[index]`, without making the list.
  std::int64_t index_in_dataset(std::int64_t index) const { return indices_.at(index); }
  /// Returns a new list of the samples' indices in the whole data set.
  std::vector<std::int64_t> indices() const { return indices_.all(); }

  /// Joins samples with the data set's own `collate`, if it has one.
  template <class Sample>
    requires detail::Collates<D, Sample>
  auto collate(std::vector<Sample> samples) const {
    return dataset_->collate(std::move(samples));
  }

  /// Returns a hash of the indices, which a loader compares between processes and on a resume.
  std::uint64_t dataset_fingerprint() const {
    return detail::hash_combine(indices_.fingerprint(), detail::fingerprint_of(*dataset_));
  }

 private:
  template <class Indices>
  static detail::SubsetIndices select(std::int64_t samples, const Indices& indices) {
    if constexpr (std::same_as<Indices, detail::SubsetIndices>) {
      return indices;
    } else if constexpr (std::same_as<Indices, indexing::Slice>) {
      return detail::SubsetIndices(samples, indices);
    } else {
      using Index = typename Indices::value_type;
      static_assert(
          std::integral<Index> && !std::same_as<Index, bool>,
          "lockstep: a Subset takes integer indices; for a mask, pass its nonzero places");
      if constexpr (std::derived_from<Indices, AnyTensor>) {
        return {samples, detail::host_list<std::int64_t>("Subset", "indices", indices)};
      } else {
        return {samples, std::vector<std::int64_t>(indices.begin(), indices.end())};
      }
    }
  }

  std::shared_ptr<D> dataset_;
  detail::SubsetIndices indices_;
};

template <class Source, class Indices = std::initializer_list<std::int64_t>>
Subset(Source&&, const Indices&) -> Subset<detail::DatasetOf<Source>>;

/// The options of `random_split`.
struct RandomSplitOptions {
  /// Fixes the split, whatever else the program draws. Without it, the split is the next draw from
  /// the generator of `manual_seed`.
  std::optional<std::uint64_t> seed{};
};

/// Deals a data set's samples at random into `Subset`s that share it, and returns a `std::array` of
/// them. `lengths` are whole numbers that sum to the data set's size, or fractions that sum to 1.
/// Fractions are rounded down, and the samples that are left go to the parts in turn. Processes
/// that split differently get an error when they make a loader of their group.
///
///     auto [training, validation] = random_split(images, {0.9, 0.1}, {.seed = 0});
template <class Source, std::size_t N>
auto random_split(Source&& dataset, const detail::SplitLength (&lengths)[N],
                  const RandomSplitOptions& options = {}) {
  const auto shared = detail::share_dataset(std::forward<Source>(dataset));
  const std::vector<detail::SubsetIndices> parts = detail::SubsetIndices::split(
      static_cast<std::int64_t>(shared->size()), lengths, options.seed);
  using Part = Subset<detail::DatasetOf<Source>>;
  return [&]<std::size_t... I>(std::index_sequence<I...> /*parts*/) {
    return std::array<Part, N>{Part(shared, parts[I])...};
  }(std::make_index_sequence<N>());
}

/// Takes a `std::vector` of lengths or fractions, and returns a `std::vector` of `Subset`s.
template <class Source, class Number>
auto random_split(Source&& dataset, const std::vector<Number>& lengths,
                  const RandomSplitOptions& options = {}) {
  const auto shared = detail::share_dataset(std::forward<Source>(dataset));
  const std::vector<detail::SplitLength> listed(lengths.begin(), lengths.end());
  const std::vector<detail::SubsetIndices> parts =
      detail::SubsetIndices::split(static_cast<std::int64_t>(shared->size()), listed, options.seed);
  std::vector<Subset<detail::DatasetOf<Source>>> subsets;
  subsets.reserve(parts.size());
  for (const detail::SubsetIndices& part : parts) subsets.emplace_back(shared, part);
  return subsets;
}

}  // namespace lockstep::data

namespace lockstep::detail {

/// A subset keeps its data set's cheaper way to read a sample for a step.
template <class D, class Step>
  requires has_fused_read<D, Step>
struct FusedRead<data::Subset<D>, Step> {
  static auto get(const data::Subset<D>& subset, std::int64_t index, const Step& step) {
    return FusedRead<std::remove_const_t<D>, Step>::get(subset.dataset(),
                                                        subset.index_in_dataset(index), step);
  }
};

}  // namespace lockstep::detail
