#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/warning.hpp"
#include "lockstep/data/default_seed.hpp"
#include "lockstep/data/loader_fingerprints.hpp"
#include "lockstep/data/loader_state.hpp"
#include "lockstep/data/prefetcher.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::detail {

inline void check_weight_count(const data::LoaderOptions& options, std::int64_t samples) {
  if (!options.sampler) return;
  const std::int64_t weights = sample_weights_of(*options.sampler)->samples();
  if (weights == samples) return;
  fail("Loader: the sampler has ", weights, " weights, and the data set has ", samples,
       " samples; ", "give one weight for each sample, such as the weight of its class");
}

LOCKSTEP_INLINE LoaderState::LoaderState(const data::LoaderOptions& options, std::int64_t samples,
                                         std::uint64_t data_fingerprint)
    : options_(options),
      // All replicas run the same code, so loaders that they make take the one seed as it is.
      has_default_seed_(!options.seed && context().replica == nullptr) {
  check_loader_options(options);
  struct Offer {
    DefaultSeed::Choices seeds;
    LoaderFingerprints fingerprints;
  };
  Offer own{{.own = options.seed.value_or(random_state().seed)},
            LoaderFingerprints::of(data_fingerprint, options)};
  if (has_default_seed_) {
    const std::int64_t draws = options.sampler ? options.sampler->size() : samples;
    default_seed_ = std::make_shared<DefaultSeed>(draws, options.group.size);
    own.seeds = default_seed_->choices();
  }
  std::vector<DefaultSeed::Choices> all{own.seeds};
  if (const std::shared_ptr<ProcessGroupImpl> group = impl_of(options.group.group)) {
    const std::string text = concat("a Loader of ", samples, options.shuffle ? " shuffled" : "",
                                    " samples in batches of ", options.batch_size,
                                    options.drop_last ? " with drop_last" : "");
    const Seconds timeout = options.timeout == default_timeout ? group->timeout() : options.timeout;
    const std::vector<Offer> offers =
        process_rendezvous(group.get(), {RendezvousKind::new_loader, text}, timeout, own);
    all.clear();
    for (const Offer& offer : offers) {
      offer.fingerprints.check_process(all.size(), offers.front().fingerprints);
      all.push_back(offer.seeds);
    }
    if (default_seed_ != nullptr) default_seed_->agree_with(all);
  }
  // This follows the rendezvous, so that no process waits there for one that has thrown.
  check_weight_count(options, samples);
  options_.seed = default_seed_ != nullptr ? default_seed_->value() : all.front().own;
}

LOCKSTEP_INLINE bool LoaderState::computes_order() const {
  return options_.shuffle && sample_count() > SampleOrder::most_listed && !always_listed_;
}

LOCKSTEP_INLINE State LoaderState::state_dict() const {
  State state;
  state.set("seed", default_seed_ != nullptr ? default_seed_->value() : *options_.seed);
  state.set("shuffle", options_.shuffle).set("size", sample_count());
  LoaderFingerprints::of(fingerprint(), options_).store(state);
  if (computes_order()) state.set("computed_order", true);
  return state.set("epoch", position_.epoch).set("samples", position_.samples);
}

LOCKSTEP_INLINE void LoaderState::load_state_dict(const State& state) {
  const auto seed = state.get<std::uint64_t>("seed");
  const auto shuffled = state.get<bool>("shuffle");
  const auto samples = state.get<std::int64_t>("size");
  const data::Position saved{state.get<std::int64_t>("epoch"), state.get<std::int64_t>("samples")};
  LoaderFingerprints::of(fingerprint(), options_).check_resume(state, saved);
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
  ++loads_;
  options_.seed = seed;
  always_listed_ =
      shuffled && samples > SampleOrder::most_listed && !state.contains("computed_order");
  default_seed_ = nullptr;
}

LOCKSTEP_INLINE std::shared_ptr<const EpochPlan> LoaderState::plan_epoch() {
  if (sample_count() < 0) fail("Loader: the data set's size() is ", sample_count());
  check_weight_count(options_, sample_count());
  if (has_begun_) position_ = {position_.epoch + 1, 0};
  has_begun_ = true;
  if (has_default_seed_ && default_seed_ == nullptr) {
    // A loader that was saved before its first batch has yet to use up its seed's number.
    default_seed_ = DefaultSeed::if_next(*options_.seed, epoch_size(), options_.group.size);
  }
  if (default_seed_ != nullptr) {
    default_seed_->settle();
    options_.seed = default_seed_->value();
  }
  return std::make_shared<const EpochPlan>(options_, epoch_size(), position_, always_listed_);
}

LOCKSTEP_INLINE LoaderState::Epoch::Epoch(LoaderState& loader,
                                          std::shared_ptr<const EpochPlan> plan, MakeBatch make)
    : loader_(loader), plan_(std::move(plan)), position_(loader.position_), loads_(loader.loads_) {
  loader.loop_ = token_;
  prefetcher_ = std::make_unique<Prefetcher>(std::move(make), plan_->batches(), plan_->options());
}

LOCKSTEP_INLINE LoaderState::Epoch::~Epoch() = default;

LOCKSTEP_INLINE void LoaderState::Epoch::end_epoch() {
  prefetcher_.reset();
  loader_.position_ = plan_->next_epoch();
  loader_.has_begun_ = false;
}

LOCKSTEP_INLINE void LoaderState::Epoch::advance() {
  batch_.reset();
  if (has_ended()) return;
  if (std::exchange(loads_, loader_.loads_) != loader_.loads_ && loader_.position_ != position_) {
    // The body has loaded a checkpoint, which going on would undo.
    prefetcher_.reset();
    return;
  }
  if (loader_.loop_.lock() != token_) {
    warn_once(
        "Loader: a loop goes on after another loop over the same loader has started. That one "
        "counted as the next epoch, so epoch() or a checkpoint in between was ahead; give the "
        "inner loop a loader of its own");
    loader_.loop_ = token_;
  }
  const std::int64_t number = prefetcher_->taken();
  if (number == plan_->batches()) return end_epoch();
  try {
    batch_ = prefetcher_->next();
  } catch (...) {
    // A batch gets two waits, so that a loop that catches errors ends even if a worker is stuck.
    if (prefetcher_->taken() == number && std::exchange(overdue_, number) == number) end_epoch();
    throw;
  }
  position_ = plan_->position_after(number);
  loader_.position_ = position_;
  loader_.has_begun_ = true;
  DefaultSeed* seed = loader_.default_seed_.get();
  const bool has_random_order = plan_->options().shuffle || plan_->options().sampler.has_value();
  if (seed != nullptr && (has_random_order || prefetcher_->has_drawn())) seed->use();
}

}  // namespace lockstep::detail
