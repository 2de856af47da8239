#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "lockstep/autograd/observer.hpp"

namespace lockstep::detail {

/// The state of the thread that a forward function depends on: the modes, the replica's place in
/// the batch, and whether sharding rules apply. A derivative has none of these, so a rerun restores
/// them from here.
class ForwardState {
 public:
  /// Captures the calling thread's state.
  ForwardState() : composite_(context().composite), unwrapped_batch_(context().unwrapped_batch) {
    const Replica* replica = context().replica;
    if (replica == nullptr) return;
    replica_ = Replica{.active = replica->active,
                       .sequence_nr = replica->sequence_nr,
                       .local_rank = replica->local_rank,
                       .device = replica->device,
                       .phase = replica->phase,
                       .batch = replica->batch,
                       .row_counts = replica->row_counts,
                       .sliced_samples = replica->sliced_samples};
  }

  /// Calls `function` in the captured state, and leaves the thread's own as it was. The replica
  /// belongs to no parallel apply, since a rerun meets no other.
  void run(Replay& rerun, const std::function<void()>& function) const {
    std::optional<Replica> replica = replica_;
    const Scoped place(context(), Context{.replica = replica ? &*replica : nullptr,
                                          .composite = composite_,
                                          .unwrapped_batch = unwrapped_batch_,
                                          .replay = &rerun});
    const Scoped restored(modes(), modes_);
    const Scoped<OperationObserver*> unobserved(operation_observer(), nullptr);
    function();
  }

 private:
  const char* composite_;
  std::int64_t unwrapped_batch_;
  Modes modes_ = modes();
  std::optional<Replica> replica_;
};

}  // namespace lockstep::detail
