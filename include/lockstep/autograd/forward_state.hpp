#pragma once

#include <optional>

#include "lockstep/autograd/node.hpp"
#include "lockstep/replica/generator.hpp"

namespace lockstep::detail {

/// What a forward function depends on besides its arguments: the thread's modes, the random state,
/// the replica's place in the batch, and whether sharding rules apply. A derivative has none of
/// these, so an `UnpackHook` that computes a saved value again restores them from here.
class ForwardState {
 public:
  /// Captures the calling thread's state.
  ForwardState() : context_(context()) {
    if (context_.replica != nullptr) {
      phase_ = context_.replica->phase;
      batch_ = context_.replica->batch;
    }
  }

  /// Calls `function` in the captured state, so that it makes the same draws and gives the same
  /// bits. The calling thread's own state is left as it was. A collective or a write to a parameter
  /// or buffer throws, since the first run has made it already.
  template <class Function>
  decltype(auto) recompute(const Function& function) const {
    std::optional<Replica> replica;
    std::optional<Generators::Scope> generator;
    if (context_.replica != nullptr) {
      // Backward runs a node on the replica that recorded it, so only the phase's fields differ.
      replica = *context().replica;
      replica->phase = phase_;
      replica->batch = batch_;
      replica->random = random_;
    } else {
      generator.emplace(random_);
    }
    const Scoped place(context(), Context{.replica = replica ? &*replica : nullptr,
                                          .composite = context_.composite,
                                          .unwrapped_batch = context_.unwrapped_batch,
                                          .is_recomputing = true});
    const Scoped restored(modes(), modes_);
    return function();
  }

 private:
  Context context_;  ///< Its pointers to the replica and the module are not followed later.
  Modes modes_ = modes();
  RandomState random_ = random_state();
  Phase phase_ = Phase::independent;
  LocalBatch batch_{};
};

}  // namespace lockstep::detail
