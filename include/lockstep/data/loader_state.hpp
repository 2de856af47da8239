#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "lockstep/data/batch_job.hpp"
#include "lockstep/data/epoch_plan.hpp"
#include "lockstep/io/state.hpp"

namespace lockstep::detail {

class DefaultSeed;
class Prefetcher;

/// The part of a loader that does not depend on the data set's type: its options, and its position
/// in the epochs. Only the loop's thread uses it, so it has no lock.
class LoaderState {
 public:
  virtual ~LoaderState() = default;

  /// Returns the number of batches in a whole epoch.
  std::int64_t size() const { return count_batches(epoch_size(), options_); }
  /// Returns the options that the loader works with.
  const data::LoaderOptions& options() const { return options_; }

  /// Returns the position that a checkpoint saves. A batch counts as used once the loop has
  /// received it, and the batches that workers have made ahead do not count.
  data::Position position() const { return position_; }
  /// Returns the epoch that is under way, or else the next one. An epoch ends with its loop, even
  /// if the loop is left early.
  std::int64_t epoch() const { return next_position().epoch; }
  /// Returns the number of batches that remain in `epoch()`.
  std::int64_t batches_left() const {
    return count_batches(epoch_size() - next_position().samples, options_);
  }

  /// Makes the next loop start at `position`. Call it between loops.
  void seek(data::Position position) {
    if (!is_valid(position)) fail("Loader: the position ", refusal(position));
    position_ = position;
    has_begun_ = false;
  }

  /// Returns the seed and the position, and what `load_state_dict` needs to check the data set.
  State state_dict() const;

  /// Takes the saved seed and position. The batch size, workers and process group stay this
  /// loader's own. A position inside an epoch is refused if the data set's size or `shuffle` has
  /// changed. Another split of the data, or other weights, are refused at any position.
  void load_state_dict(const State& state);

 protected:
  /// One loop over the loader. It owns the workers and the current batch, and the loop's iterators
  /// share it. It updates the loader's position through a reference, so the loader must outlive it.
  class Epoch {
   public:
    Epoch(LoaderState& loader, std::shared_ptr<const EpochPlan> plan, MakeBatch make);
    ~Epoch();

    bool has_ended() const { return !prefetcher_; }

    void* batch() const {
      if (batch_ == nullptr) fail("Loader: the epoch has no more batches; start a new loop");
      return batch_.get();
    }

    /// Releases the current batch, waits for the next, and moves the loader's position past it.
    /// After the last batch it stops the workers and moves the loader to the next epoch.
    void advance();

   private:
    void end_epoch();

    LoaderState& loader_;
    std::shared_ptr<const EpochPlan> plan_;
    /// Lives as long as this loop. The loader's `loop_` watches it to learn that the loop is over.
    std::shared_ptr<bool> token_ = std::make_shared<bool>();
    std::unique_ptr<Prefetcher> prefetcher_;
    data::Position position_;    ///< What this loop last gave the loader.
    std::uint64_t loads_;        ///< The loader's count at this loop's latest step.
    std::int64_t overdue_ = -1;  ///< The latest batch that was waited for in vain.
    std::shared_ptr<void> batch_;
  };

  /// Checks the options and chooses the seed, which all processes take from the first.
  LoaderState(const data::LoaderOptions& options, std::int64_t samples,
              std::uint64_t data_fingerprint);
  LoaderState(const LoaderState&) = default;
  LoaderState& operator=(const LoaderState&) = default;

  /// Plans the loop that is about to start. If the previous loop was left early, the rest of its
  /// epoch is dropped, as in PyTorch.
  std::shared_ptr<const EpochPlan> plan_epoch();

 private:
  virtual std::int64_t sample_count() const = 0;
  virtual std::uint64_t fingerprint() const = 0;

  /// Returns the number of samples in an epoch.
  std::int64_t epoch_size() const {
    return options_.sampler ? options_.sampler->size() : sample_count();
  }

  /// Whether this loader's shuffles are too long for a list.
  bool computes_order() const;

  /// Returns the position from which batches will come next. It differs from `position_` only after
  /// a loop was left early: that epoch is over, though a checkpoint still resumes inside it.
  data::Position next_position() const {
    return has_begun_ && loop_.expired() ? data::Position{position_.epoch + 1, 0} : position_;
  }

  bool is_valid(data::Position position) const {
    constexpr std::int64_t most_epochs = std::int64_t{1} << 60;
    return position.epoch >= 0 && position.epoch <= most_epochs && position.samples >= 0 &&
           position.samples <= epoch_size();
  }

  std::string refusal(data::Position position) const {
    return concat("is sample ", position.samples, " of epoch ", position.epoch,
                  ", but epochs count from 0 and each has ", epoch_size(), " samples");
  }

  data::LoaderOptions options_;
  /// Whether the options gave no seed.
  bool has_default_seed_;
  /// Null if the seed was given or loaded. Copies of the loader share it.
  std::shared_ptr<DefaultSeed> default_seed_;
  data::Position position_;
  /// Whether a loop has started on the epoch of `position_`, with no `seek` since.
  bool has_begun_ = false;
  /// Counts the calls of `load_state_dict`, so that a loop can tell if its body has made one.
  std::uint64_t loads_ = 0;
  /// Whether the loaded state is from a run that kept a list even of a very long shuffle.
  bool always_listed_ = false;
  /// Expires when the `Epoch` that moved the position last is destroyed.
  std::weak_ptr<bool> loop_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/loader_state-inl.hpp"
#endif
