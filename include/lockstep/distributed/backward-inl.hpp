#pragma once

#include <memory>
#include <utility>

#include "lockstep/autograd/local_references.hpp"
#include "lockstep/distributed/backward.hpp"
#include "lockstep/distributed/backward_checks.hpp"
#include "lockstep/distributed/graph_agreement.hpp"
#include "lockstep/distributed/reducer.hpp"
#include "lockstep/replica/replay.hpp"

namespace lockstep::detail {

// It is never inlined, so that `recompute` can tell the caller's live variables, above this frame,
// from those that have ended (autograd/local_references.hpp).
__attribute__((noinline)) LOCKSTEP_INLINE void backward(const Var& y, const Var& gradient,
                                                        const BackwardOptions& options) {
  refuse_inside_replica("backward",
                        "return the loss and call backward() on the result, or use grad()");
  refuse_inside_recompute("backward", "call it on what recompute returns, or use grad()");
  if (!y.defined()) fail_undefined_tensor();
  if (!y.requires_grad()) fail_no_graph("backward");
  const Span span("backward", y.device(), caller_row);
  const NoGrad no_grad;
  const Scoped<const void*> frame(backward_frame(), __builtin_frame_address(0));
  // The plan lists the nodes that `y` depends on, from the last recorded to the leaves.
  Plan nodes({y.edge()}, {});
  const ReplicaGroup processes = group_across_processes(nodes);
  processes.reporting_failure([&] { check_seed("backward", y, gradient); });
  const auto task = std::make_shared<GraphTask>(std::move(nodes), options.retain_graph,
                                                std::make_unique<Reducer>(processes));
  const auto check_plan = [&] {
    task->plan.check_not_freed("backward");
    task->plan.check_not_aborted();
    check_not_orphaned("backward", task->plan);
    if (processes.spans_processes()) check_same_on_all_processes(task->plan);
  };
  try {
    check_plan();
    if (processes.spans_processes() &&
        agree_on_collectives("backward", task->plan, {}, processes.mesh(),
                             {RendezvousKind::backward_begin}, processes.timeout())) {
      check_plan();
    }
    // Every replica of every process holds a copy of the loss, which an all-reduce of their terms
    // made. The loss must count once, so one copy gets the seed: `y` is this process's first, and
    // the other processes start from zero. That all-reduce's derivative is an all-reduce too, which
    // gives every replica seed + 0 + ... + 0. Each then differentiates its own samples' terms, so
    // the sum of their gradients is the whole batch's.
    const bool is_first = processes.rank_offset() == 0;
    task->deliver(task->plan.root(0), {is_first ? seed_for(y, gradient) : constant_like(y, 0)});
    task->run_and_accumulate();
    processes.process_rendezvous({RendezvousKind::backward_end});
  } catch (...) {
    task->spoil_gradients();
    report_failure(processes.process_group(), processes.timeout());
    throw;
  }
}

}  // namespace lockstep::detail
