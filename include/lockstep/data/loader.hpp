#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/data/batch_job.hpp"
#include "lockstep/data/collate.hpp"
#include "lockstep/data/dataset.hpp"
#include "lockstep/data/epoch_plan.hpp"
#include "lockstep/data/loader_state.hpp"

// The data loader. A `Loader` joins the parts of this folder that make batches.
//
// Each loop over a loader builds an `EpochPlan` (epoch_plan.hpp), which fixes the samples and the
// random numbers of every batch from the seed and the position. `make_batch` reads a batch's
// samples from the data set (dataset.hpp, transformed.hpp) and joins them (collate.hpp,
// stacking.hpp). A `Prefetcher` (prefetcher.hpp) runs `make_batch` on worker threads and returns
// the batches in order. `LoaderState` (loader_state.hpp) keeps the position that a checkpoint
// saves, and the seed (default_seed.hpp).
//
// One thread at a time may use a loader and its iterator. The workers never touch the loader. They
// share only the plan, which is constant, and the data set, which they call concurrently and with
// no lock held.
//
// The file readers (idx.hpp, npy.hpp, mnist.hpp, cifar.hpp) do not depend on the loader. They map a
// file (mapped_file.hpp) and parse it through an `Input` (input.hpp), which unpacks gzip.
// npz.hpp and mapped_array.hpp keep their file mapped, and convert it in pieces (stored_array.hpp).
namespace lockstep {
namespace detail {

template <class D>
concept CollatesItself = Collates<D, SampleOf<D>>;

/// Joins samples into a batch, with the data set's own `collate` if it has one. That member gets an
/// empty vector when this process's local batch is empty.
template <class D>
auto join_samples(D& dataset, std::vector<SampleOf<D>> samples, const Stacker& stacker) {
  if constexpr (CollatesItself<D>) {
    if (stacker.shapes_only) samples.clear();
    return dataset.collate(std::move(samples));
  } else {
    return collate_samples(samples, stacker);
  }
}

template <class D>
using BatchOf = decltype(join_samples(std::declval<D&>(), {}, {}));

/// Makes this process's local batch for `job`. It runs on a worker, or on the loop's thread if
/// there are no workers. Each sample, and then the joining, draws from a random generator of its
/// own, so the result does not depend on the thread. Returns null if the job is cancelled.
template <class D>
std::shared_ptr<BatchOf<D>> make_batch(D& dataset, const EpochPlan& plan, BatchJob& job) {
  std::vector<std::int64_t> indices = plan.local_batch(job.batch);
  // An empty local batch still needs the samples' shapes, so one sample is read to learn them.
  const bool is_empty = indices.empty();
  if (is_empty) indices.push_back(plan.first_sample(job.batch));
  const Stacker stacker{.indices = indices,
                        .pinned = !is_empty && plan.options().pin_memory,
                        .shapes_only = is_empty};
  std::vector<SampleOf<D>> samples;
  samples.reserve(stacker.indices.size());
  for (const std::int64_t index : stacker.indices) {
    if (job.cancelled) return nullptr;
    job.sample = index;
    const Generators::Scope draws(plan.sample_state(index, job.batch, std::ssize(samples)));
    samples.push_back(sample_at(dataset, index));
    if (random_state().count > 0) job.has_drawn = true;
  }
  const Generators::Scope draws(plan.batch_state(job.batch));
  auto batch = std::make_shared<BatchOf<D>>(join_samples(dataset, std::move(samples), stacker));
  if (random_state().count > 0) job.has_drawn = true;
  return batch;
}

}  // namespace detail

namespace data {

/// Makes batches of a data set's samples. Each loop over the loader is the next epoch. After `seek`
/// or `load_checkpoint`, the next loop is the rest of the epoch that they name.
///
/// While a sample is read, `rand` and the other random functions draw from a stream that belongs to
/// that sample and epoch, so the batches are the same with any number of workers or processes. With
/// a `.group`, each process gets its own rows of every batch. See docs/data.md#the-loader.
/// ```cpp
/// ls::data::Loader batches(dataset, {.batch_size = 128, .shuffle = true, .workers = 4});
/// for (auto [images, labels] : batches) cross_entropy(net(images), labels).backward();
/// ```
template <class D>
class Loader : public detail::LoaderState {
  static_assert(Dataset<D>, "lockstep: a data set needs size(), and get(i) or operator[]");

 public:
  /// What the data set's own `collate` returns, or else `data::collate`.
  using Batch = detail::BatchOf<D>;

  /// An input iterator over one epoch. Its copies share the epoch's workers, and destroying the
  /// last copy stops them, so a loop may be left early. The loader must outlive it, and a reference
  /// to a batch is valid until the next increment.
  class Iterator {
   public:
    /// `value_type` and `difference_type` make this a standard input iterator.
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    /// `*` and `->` give the current batch.
    Batch& operator*() const { return *static_cast<Batch*>(epoch_->batch()); }
    Batch* operator->() const { return &**this; }
    /// Waits for the next batch, and throws what the data set threw while making it.
    Iterator& operator++() {
      epoch_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    /// Tells whether the epoch has ended.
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

  /// Returns the data set.
  D& dataset() const { return *dataset_; }

  /// Starts an epoch and its workers, and waits for the first batch. The workers' function holds
  /// the plan and the data set by `shared_ptr`, because a worker that is stuck past the timeout is
  /// detached and may outlive the loader. A data set that is only borrowed must outlive such a
  /// worker.
  Iterator begin() {
    const std::shared_ptr<const detail::EpochPlan> plan = plan_epoch();
    const auto make = [plan, source = dataset_](detail::BatchJob& job) {
      return detail::make_batch(*source, *plan, job);
    };
    return Iterator(std::make_shared<Epoch>(*this, plan, make));
  }
  /// Returns what an iterator equals after the epoch's last batch.
  std::default_sentinel_t end() const { return {}; }

 private:
  Loader(const LoaderOptions& options, std::shared_ptr<D> dataset)
      : LoaderState(options, static_cast<std::int64_t>(dataset->size()),
                    detail::fingerprint_of(*dataset)),
        dataset_(std::move(dataset)) {}

  std::int64_t sample_count() const override { return static_cast<std::int64_t>(dataset_->size()); }
  std::uint64_t fingerprint() const override { return detail::fingerprint_of(*dataset_); }

  std::shared_ptr<D> dataset_;
};

template <class Source>
  requires(!std::derived_from<std::remove_cvref_t<Source>, detail::LoaderState>)
Loader(Source&&, const LoaderOptions& = {}) -> Loader<detail::DatasetOf<Source>>;

}  // namespace data
}  // namespace lockstep
