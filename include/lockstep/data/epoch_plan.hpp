#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/core/philox.hpp"
#include "lockstep/data/options.hpp"
#include "lockstep/data/sample_order.hpp"
#include "lockstep/replica/generator.hpp"

namespace lockstep {
namespace data {

/// How far a loader has come. With the seed, it fixes everything that follows.
struct Position {
  /// The epoch, counted from 0.
  std::int64_t epoch = 0;
  /// The number of this epoch's samples that have been handed out, over all processes together.
  std::int64_t samples = 0;

  /// Compares both fields.
  friend bool operator==(const Position&, const Position&) = default;
};

}  // namespace data

namespace detail {

inline std::int64_t count_batches(std::int64_t samples, const data::LoaderOptions& options) {
  const bool has_short_one = !options.drop_last && samples % options.batch_size != 0;
  return samples / options.batch_size + (has_short_one ? 1 : 0);
}

/// The samples and random numbers of each batch in the rest of an epoch. They follow from the seed
/// and the position alone, so every thread and process gets the same answers in any order. A plan
/// never changes, so workers read it without a lock. Batch 0 is the one at the start position.
class EpochPlan {
 public:
  /// `options.seed` must be set. `samples` is the length of the epoch, and `always_listed` is that
  /// of `SampleOrder::shuffle`.
  EpochPlan(const data::LoaderOptions& options, std::int64_t samples, data::Position start,
            bool always_listed = false)
      : options_(options), samples_(samples), start_(start) {
    start_.samples = std::min(start.samples, samples);
    const std::uint64_t stream = stream_for(Use::order);
    if (options.sampler) order_.draw(sample_weights_of(*options.sampler), *options.seed, stream);
    if (options.shuffle) order_.shuffle(samples, *options.seed, stream, always_listed);
  }

  const data::LoaderOptions& options() const { return options_; }
  std::int64_t batches() const { return count_batches(samples_ - start_.samples, options_); }

  /// Returns the index of a batch's first sample, over all processes.
  std::int64_t first_sample(std::int64_t batch) const { return order_.at(first_of(batch)); }

  /// Returns the indices of this process's local batch. If the batch does not divide evenly, the
  /// first processes take one more sample each, as the first devices do in `DataParallel`.
  std::vector<std::int64_t> local_batch(std::int64_t batch) const {
    const std::int64_t first = first_of(batch, options_.group.rank);
    return order_.slice(first, first_of(batch, options_.group.rank + 1) - first);
  }

  data::Position position_after(std::int64_t batch) const {
    return {start_.epoch, first_of(batch) + rows_of(batch)};
  }
  data::Position next_epoch() const { return {start_.epoch + 1, 0}; }

  /// Returns the random state under which the data set reads sample `index`, for a row of this
  /// process's local batch. A sampler may draw a sample many times, and each should be transformed
  /// differently, so there the state belongs to the place in the epoch.
  RandomState sample_state(std::int64_t index, std::int64_t batch, std::int64_t row) const {
    const std::int64_t key = options_.sampler ? first_of(batch, options_.group.rank) + row : index;
    return {.seed = draw(Use::sample, key)};
  }
  /// Returns the random state under which a batch's samples are joined.
  RandomState batch_state(std::int64_t batch) const {
    return {.seed = draw(Use::batch, first_of(batch))};
  }

 private:
  enum class Use : std::uint8_t { order, sample, batch };

  std::int64_t first_of(std::int64_t batch) const {
    return start_.samples + batch * options_.batch_size;
  }

  /// Returns the place at which a process's rows of a batch start.
  std::int64_t first_of(std::int64_t batch, std::int64_t rank) const {
    const std::int64_t each = rows_of(batch) / options_.group.size;
    return first_of(batch) + rank * each + std::min(rank, rows_of(batch) % options_.group.size);
  }

  std::int64_t rows_of(std::int64_t batch) const {
    return std::min(samples_ - first_of(batch), options_.batch_size);
  }

  /// Tensors' draws count their Philox streams up from 0. These count down from the top, so that
  /// the two do not collide when they have the same seed.
  std::uint64_t stream_for(Use use) const {
    return ~(static_cast<std::uint64_t>(start_.epoch) * 4 + static_cast<std::uint64_t>(use));
  }

  std::uint64_t draw(Use use, std::uint64_t index) const {
    return philox(*options_.seed, index, stream_for(use)).low;
  }

  data::LoaderOptions options_;
  std::int64_t samples_;
  data::Position start_;
  SampleOrder order_;
};

}  // namespace detail
}  // namespace lockstep
