#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/data/batch_job.hpp"
#include "lockstep/data/collate.hpp"
#include "lockstep/data/dataset.hpp"
#include "lockstep/data/epoch_plan.hpp"
#include "lockstep/data/loader_state.hpp"

namespace lockstep {
namespace detail {

template <class D>
concept CollatesItself =
    requires(D& dataset, std::vector<SampleOf<D>> samples) { dataset.collate(std::move(samples)); };

template <class D>
auto join_samples(D& dataset, std::vector<SampleOf<D>> samples, const Stacker& stacker) {
  if constexpr (CollatesItself<D>) {
    if (stacker.hollow) samples.clear();
    return dataset.collate(std::move(samples));
  } else {
    return collate_samples(samples, stacker);
  }
}

template <class D>
using BatchOf = decltype(join_samples(std::declval<D&>(), {}, {}));

template <class D>
std::shared_ptr<BatchOf<D>> make_batch(D& dataset, const EpochPlan& plan, BatchJob& job) {
  Stacker stacker{.indices = plan.own_rows(job.batch), .pinned = plan.options().pin_memory};
  if (stacker.indices.empty()) {
    // A process with no rows still needs their shapes, and only a sample can tell them.
    stacker = Stacker{.indices = plan.whole_batch(job.batch).first(1), .hollow = true};
  }
  std::vector<SampleOf<D>> samples;
  samples.reserve(stacker.indices.size());
  for (const std::int64_t index : stacker.indices) {
    if (job.cancelled) return nullptr;
    job.sample = index;
    const Generators::Scope draws(plan.sample_state(index));
    samples.push_back(sample_at(dataset, index));
  }
  const Generators::Scope draws(plan.batch_state(job.batch));
  return std::make_shared<BatchOf<D>>(join_samples(dataset, std::move(samples), stacker));
}

}  // namespace detail

namespace data {

/// Batches of a data set's samples. Each loop over it is the next epoch, or after `seek` or
/// `load_checkpoint` the rest of that one.
///
/// While a sample is read, `rand` and its kin draw from a stream of that sample and epoch, so the
/// batches are the same with any number of workers or processes.
template <class D>
class Loader : public detail::LoaderState {
  static_assert(Dataset<D>, "lockstep: a data set needs size(), and get(i) or operator[]");

 public:
  using Batch = detail::BatchOf<D>;

  /// Owns the epoch's workers, so leaving a loop early stops them.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Batch& operator*() const { return *static_cast<Batch*>(epoch_->batch()); }
    Batch* operator->() const { return &**this; }
    Iterator& operator++() {
      epoch_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return epoch_->has_ended(); }

   private:
    friend Loader;
    explicit Iterator(std::shared_ptr<Epoch> epoch) : epoch_(std::move(epoch)) {
      epoch_->advance();
    }

    std::shared_ptr<Epoch> epoch_;
  };

  /// The data set is moved or copied; pass `std::ref(dataset)` or a `std::shared_ptr` to share it.
  template <class Source>
    requires(!std::derived_from<std::remove_cvref_t<Source>, detail::LoaderState>)
  explicit Loader(Source&& dataset, const LoaderOptions& options = {})
      : Loader(options, detail::share_dataset(std::forward<Source>(dataset))) {}

  D& dataset() const { return *dataset_; }

  Iterator begin() {
    const std::shared_ptr<const detail::EpochPlan> plan = plan_epoch();
    const auto make = [plan, source = dataset_](detail::BatchJob& job) {
      return detail::make_batch(*source, *plan, job);
    };
    return Iterator(std::make_shared<Epoch>(*this, plan, make));
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  Loader(const LoaderOptions& options, std::shared_ptr<D> dataset)
      : LoaderState(options, static_cast<std::int64_t>(dataset->size())),
        dataset_(std::move(dataset)) {}

  std::int64_t sample_count() const override { return static_cast<std::int64_t>(dataset_->size()); }

  std::shared_ptr<D> dataset_;
};

template <class Source>
  requires(!std::derived_from<std::remove_cvref_t<Source>, detail::LoaderState>)
Loader(Source&&, const LoaderOptions& = {}) -> Loader<detail::DatasetOf<Source>>;

}  // namespace data
}  // namespace lockstep
