#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/data/loader_state.hpp"
#include "lockstep/data/prefetcher.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE State LoaderState::state_dict() const {
  State state;
  state.set("seed", *options_.seed).set("shuffle", options_.shuffle).set("size", sample_count());
  return state.set("epoch", position_.epoch).set("samples", position_.samples);
}

LOCKSTEP_INLINE void LoaderState::load_state_dict(const State& state) {
  const auto seed = state.get<std::uint64_t>("seed");
  const auto shuffled = state.get<bool>("shuffle");
  const auto samples = state.get<std::int64_t>("size");
  const data::Position saved{state.get<std::int64_t>("epoch"), state.get<std::int64_t>("samples")};
  if (saved.samples > 0 && (samples != sample_count() || shuffled != options_.shuffle)) {
    const auto order = [](bool shuffle) {
      return shuffle ? " shuffled samples" : " samples in order";
    };
    fail<CheckpointError>("Loader: the state is from the middle of an epoch of ", samples,
                          order(shuffled), ", and this loader has ", sample_count(),
                          order(options_.shuffle), "; resume with the same data, or without ",
                          "the loader's state");
  }
  if (!is_valid(saved)) fail<CheckpointError>("Loader: the saved position ", refusal(saved));
  seek(saved);
  options_.seed = seed;
}

LOCKSTEP_INLINE std::shared_ptr<const EpochPlan> LoaderState::plan_epoch() {
  if (sample_count() < 0) fail("Loader: the data set's size() is ", sample_count());
  if (has_begun_) position_ = {position_.epoch + 1, 0};
  has_begun_ = true;
  return std::make_shared<const EpochPlan>(options_, sample_count(), position_);
}

LOCKSTEP_INLINE LoaderState::Epoch::Epoch(LoaderState& loader,
                                          std::shared_ptr<const EpochPlan> plan, MakeBatch make)
    : loader_(loader), plan_(std::move(plan)) {
  loader.loop_ = token_;
  prefetcher_ = std::make_unique<Prefetcher>(std::move(make), plan_->batches(), plan_->options());
}

LOCKSTEP_INLINE LoaderState::Epoch::~Epoch() = default;

LOCKSTEP_INLINE void LoaderState::Epoch::advance() {
  batch_.reset();
  if (has_ended()) return;
  if (next_ == plan_->batches()) {
    prefetcher_.reset();
    loader_.seek(plan_->next_epoch());
    return;
  }
  const std::int64_t number = next_++;
  batch_ = prefetcher_->next();
  loader_.position_ = plan_->position_after(number);
}

}  // namespace lockstep::detail
