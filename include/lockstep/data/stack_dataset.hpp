#pragma once

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/hash.hpp"
#include "lockstep/data/dataset.hpp"

namespace lockstep::data {

/// Data sets of one size side by side, such as mapped inputs and their labels. Each is moved,
/// copied or shared by the same rules as in `Loader`.
///
///     StackDataset pairs(map_npy<float>("x.npy"), map_npy<std::int64_t>("y.npy"));
template <Dataset... D>
class StackDataset {
 public:
  /// Takes two data sets or more.
  template <class... Source>
    requires(sizeof...(Source) > 1)
  explicit StackDataset(Source&&... datasets)
      : datasets_(detail::share_dataset(std::forward<Source>(datasets))...) {
    std::apply([this](const auto&... each) { (this->check_size(each->size()), ...); }, datasets_);
  }

  /// Returns the size that the data sets have in common.
  std::int64_t size() const { return static_cast<std::int64_t>(std::get<0>(datasets_)->size()); }

  /// Returns the tuple of each data set's sample `index`.
  std::tuple<detail::SampleOf<D>...> get(std::int64_t index) const {
    // The braces fix the order of the calls, and so of their random draws.
    const auto read = [index](const auto&... each) {
      return std::tuple<detail::SampleOf<D>...>{detail::sample_at(*each, index)...};
    };
    return std::apply(read, datasets_);
  }

  /// Returns a hash of the data sets' fingerprints, which a loader compares between processes and
  /// on a resume.
  std::uint64_t dataset_fingerprint() const {
    std::uint64_t hash = 0;
    const auto add = [&hash](std::uint64_t part) { hash = detail::hash_combine(hash, part); };
    std::apply([&add](const auto&... each) { (add(detail::fingerprint_of(*each)), ...); },
               datasets_);
    return hash;
  }

 private:
  void check_size(std::int64_t samples) const {
    if (samples == size()) return;
    detail::fail("StackDataset: the data sets have ", size(), " and ", samples, " samples; each ",
                 "needs one for every sample of the others");
  }

  std::tuple<std::shared_ptr<D>...> datasets_;
};

template <class... Source>
  requires(sizeof...(Source) > 1)
StackDataset(Source&&...) -> StackDataset<detail::DatasetOf<Source>...>;

}  // namespace lockstep::data
