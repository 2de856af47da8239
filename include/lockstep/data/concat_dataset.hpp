#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/hash.hpp"
#include "lockstep/data/dataset.hpp"

namespace lockstep::data {

/// Data sets end to end. They may be of different types, but their samples must be of one. Each is
/// moved, copied or shared by the same rules as in `Loader`, and must keep its size. `First` is the
/// first one's type.
///
///     ConcatDataset both(photographs, transform(drawings, RandomHorizontalFlip()));
template <Dataset First>
class ConcatDataset {
 public:
  /// Joins two data sets or more. Those of one type may also be in a braced list.
  template <class Source, class Second, class... Rest>
  ConcatDataset(Source&& first, Second&& second, Rest&&... rest)
      : first_(detail::share_dataset(std::forward<Source>(first))) {
    add(first_);
    add(detail::share_dataset(std::forward<Second>(second)));
    (add(detail::share_dataset(std::forward<Rest>(rest))), ...);
  }

  /// Joins the data sets of a list, which must not be empty.
  template <class Source>
  explicit ConcatDataset(std::vector<Source> datasets) {
    if (datasets.empty()) detail::fail("ConcatDataset: the list is empty; give it a data set");
    first_ = detail::share_dataset(std::move(datasets.front()));
    add(first_);
    for (std::size_t i = 1; i < datasets.size(); ++i) {
      add(detail::share_dataset(std::move(datasets[i])));
    }
  }

  /// Returns the sum of the data sets' sizes.
  std::int64_t size() const { return ends_.back(); }
  /// Returns, for each data set, the number of samples up to its end.
  const std::vector<std::int64_t>& cumulative_sizes() const { return ends_; }

  /// Returns a sample. The indices run through the first data set, then the second, and so on.
  detail::SampleOf<First> get(std::int64_t index) const {
    if (index < 0 || index >= size()) {
      detail::fail("ConcatDataset: there is no sample ", index, " among ", size());
    }
    const auto part = std::upper_bound(ends_.begin(), ends_.end(), index) - ends_.begin();
    return readers_[part](part == 0 ? index : index - ends_[part - 1]);
  }

  /// Joins samples with the first data set's own `collate`, if it has one.
  template <class Sample>
    requires detail::Collates<First, Sample>
  auto collate(std::vector<Sample> samples) const {
    return first_->collate(std::move(samples));
  }

  /// Returns a hash of the data sets' sizes and fingerprints, in their order, which a loader
  /// compares between processes and on a resume.
  std::uint64_t dataset_fingerprint() const { return fingerprint_; }

 private:
  template <class D>
  void add(const std::shared_ptr<D>& dataset) {
    using Sample = detail::SampleOf<First>;
    static_assert(std::same_as<detail::SampleOf<D>, Sample>,
                  "lockstep: the data sets of a ConcatDataset give samples of different types; "
                  "convert one with data::transform");
    static_assert(detail::Collates<First, Sample> || !detail::Collates<D, Sample>,
                  "lockstep: a ConcatDataset makes batches as its first data set does; put the one "
                  "that has a member collate first");
    const auto samples = static_cast<std::int64_t>(dataset->size());
    ends_.push_back(ends_.empty() ? samples : ends_.back() + samples);
    readers_.emplace_back([dataset](std::int64_t i) { return detail::sample_at(*dataset, i); });
    fingerprint_ = detail::hash_combine(detail::hash_combine(fingerprint_, samples),
                                        detail::fingerprint_of(*dataset));
  }

  std::shared_ptr<First> first_;
  std::vector<std::function<detail::SampleOf<First>(std::int64_t)>> readers_;
  std::vector<std::int64_t> ends_;
  std::uint64_t fingerprint_ = 0;
};

template <class Source, class Second, class... Rest>
ConcatDataset(Source&&, Second&&, Rest&&...) -> ConcatDataset<detail::DatasetOf<Source>>;
template <class Source>
ConcatDataset(std::vector<Source>) -> ConcatDataset<detail::DatasetOf<Source>>;
template <class Source, std::size_t N>
ConcatDataset(const Source (&)[N]) -> ConcatDataset<detail::DatasetOf<Source>>;

}  // namespace lockstep::data
