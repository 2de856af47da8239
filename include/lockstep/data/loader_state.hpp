#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "lockstep/data/batch_job.hpp"
#include "lockstep/data/epoch_plan.hpp"
#include "lockstep/io/state.hpp"

namespace lockstep::detail {

class Prefetcher;

/// The part of a loader that does not depend on its data set's type: where it is, and how it moves.
class LoaderState {
 public:
  virtual ~LoaderState() = default;

  /// The batches of a whole epoch.
  std::int64_t size() const { return count_batches(sample_count(), options_); }
  const data::LoaderOptions& options() const { return options_; }

  /// What a checkpoint saves. A batch counts from the moment that it is handed out.
  data::Position position() const { return position_; }
  /// The one under way, or the next: an epoch ends with its loop, also one that is left early.
  std::int64_t epoch() const { return coming().epoch; }
  /// Of that epoch.
  std::int64_t batches_left() const {
    return count_batches(sample_count() - coming().samples, options_);
  }

  /// The next loop starts here.
  void seek(data::Position position) {
    if (!is_valid(position)) fail("Loader: the position ", refusal(position));
    position_ = position;
    has_begun_ = false;
  }

  State state_dict() const;

  /// Takes the saved seed and position. The batch size, workers and group stay this loader's own.
  void load_state_dict(const State& state);

 protected:
  /// One loop over the loader.
  class Epoch {
   public:
    Epoch(LoaderState& loader, std::shared_ptr<const EpochPlan> plan, MakeBatch make);
    ~Epoch();

    bool has_ended() const { return !prefetcher_; }

    void* batch() const {
      if (batch_ == nullptr) fail("Loader: the epoch has no more batches; start a new loop");
      return batch_.get();
    }

    void advance();

   private:
    LoaderState& loader_;
    std::shared_ptr<const EpochPlan> plan_;
    std::shared_ptr<bool> token_ = std::make_shared<bool>();
    std::unique_ptr<Prefetcher> prefetcher_;
    std::int64_t next_ = 0;
    std::shared_ptr<void> batch_;
  };

  LoaderState(const data::LoaderOptions& options, std::int64_t samples)
      : options_(settled(options, samples)) {}
  LoaderState(const LoaderState&) = default;
  LoaderState& operator=(const LoaderState&) = default;

  /// An epoch whose loop was left early is over, as in PyTorch.
  std::shared_ptr<const EpochPlan> plan_epoch();

 private:
  virtual std::int64_t sample_count() const = 0;

  data::Position coming() const {
    return has_begun_ && loop_.expired() ? data::Position{position_.epoch + 1, 0} : position_;
  }

  bool is_valid(data::Position position) const {
    constexpr std::int64_t most_epochs = std::int64_t{1} << 60;
    return position.epoch >= 0 && position.epoch <= most_epochs && position.samples >= 0 &&
           position.samples <= sample_count();
  }

  std::string refusal(data::Position position) const {
    return concat("is sample ", position.samples, " of epoch ", position.epoch,
                  ", but epochs count from 0 and each has ", sample_count(), " samples");
  }

  data::LoaderOptions options_;
  data::Position position_;
  bool has_begun_ = false;
  std::weak_ptr<bool> loop_;  ///< Expires with the latest loop.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/loader_state-inl.hpp"
#endif
