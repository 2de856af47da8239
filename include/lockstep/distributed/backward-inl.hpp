#pragma once

#include <memory>
#include <utility>

#include "lockstep/distributed/backward.hpp"
#include "lockstep/distributed/backward_checks.hpp"
#include "lockstep/distributed/reducer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void backward(const Var& y, const Var& gradient, const BackwardOptions& options) {
  refuse_inside_replica("backward",
                        "return the loss and call backward() on the result, or use grad()");
  if (y->node == nullptr || !y.requires_grad()) fail_no_graph("backward");
  const Span span("backward", y.device(), caller_row);
  const NoGrad no_grad;
  Plan nodes({y.edge()}, {});
  const ReplicaGroup processes = group_across_processes(nodes);
  processes.reporting_failure([&] { check_seed("backward", y, gradient); });
  const auto task = std::make_shared<GraphTask>(std::move(nodes), options.retain_graph,
                                                std::make_unique<Reducer>(processes));
  try {
    task->plan.check_not_freed("backward");
    task->plan.check_not_aborted();
    check_not_orphaned("backward", task->plan);
    if (processes.spans_processes()) check_same_on_all_processes(task->plan);
    // Every process holds the same loss, and their gradients are summed. So only the first starts
    // from the seed, and the others from zero.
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
