#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/distributed/backward.hpp"
#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/sharding/errors.hpp"

namespace lockstep::detail {

inline Var unused_input(std::size_t index, const GradOptions& options) {
  if (options.allow_unused) return {};
  fail("grad: the output does not depend on input ", index,
       "; pass {.allow_unused = true} to get an undefined tensor for it");
}

/// A gradient may be a broadcast view, or alias another; the user gets one of its own.
inline Var presented(Var gradient, const Var& x, Sharding sharding) {
  gradient = cast(gradient, x.dtype());
  if (!gradient.owns_memory_alone()) gradient = clone(gradient);
  return with_sharding(std::move(gradient), sharding);
}

inline std::vector<Var> grad_outside(const Var& y, const Var& seed, Vars inputs,
                                     const GradOptions& options) {
  if (!y.requires_grad()) fail_no_graph("grad");
  std::vector<const Node*> targets;
  for (const Var& x : inputs) {
    for (const Var& copy : copies_of(x)) targets.push_back(copy.edge().get());
  }
  const auto pass = std::make_shared<GraphTask>(
      Plan({y.edge()}, targets), options.retain_graph.value_or(options.create_graph));
  Plan& plan = pass->plan;
  if (group_of(plan).mesh != nullptr) {
    fail("grad: the output comes from replicas in several processes; call grad() inside run()");
  }
  plan.check_not_freed("grad");
  check_not_orphaned("grad", leaf_tasks(plan));
  pass->deliver(plan.root(0), {seed});
  pass->run();

  std::vector<Var> gradients;
  for (const Var& x : inputs) {
    Var total;
    for (const Var& copy : copies_of(x)) {
      const int task = plan.find(copy.edge().get());
      if (task < 0 || !plan.tasks[task].grad.defined()) continue;
      add_contribution(total, *x->node, {transfer(plan.tasks[task].grad, x.device())});
    }
    gradients.push_back(total.defined() ? presented(std::move(total), x, {})
                                        : unused_input(gradients.size(), options));
  }
  return gradients;
}

/// What a replica brings to `grad`, and takes away.
struct GradRequest {
  Edge root{};  ///< Null if this replica seeds nothing.
  std::vector<const Node*> targets{};
  std::shared_ptr<GraphTask> pass{};
  std::vector<bool> is_used{};  ///< For each input, on any replica.
};

inline void plan_across_replicas(const Replica& planner, std::span<void* const> offers,
                                 bool keeps_graph) {
  std::vector<GradRequest*> requests;
  std::vector<Edge> roots(offers.size());
  std::vector<const Node*> targets;
  for (const int rank : planner.active->ranks) {
    requests.push_back(static_cast<GradRequest*>(offers[rank]));
    roots[rank] = requests.back()->root;
    targets.insert(targets.end(), requests.back()->targets.begin(), requests.back()->targets.end());
  }
  const auto pass = std::make_shared<GraphTask>(Plan(std::move(roots), targets), keeps_graph);
  const Plan& plan = pass->plan;
  plan.check_not_freed("grad");
  for (const NodeTask& task : plan.tasks) {
    if (!task.runs || task.node->order.sequence_nr == planner.sequence_nr) continue;
    fail("grad: the way to an input leads through ", task.node->operation, ", which ran before ",
         "this call; take this gradient outside the replicas, or detach() that result");
  }
  const std::size_t inputs = requests.front()->targets.size();
  Numbers reached(inputs + 1);  // Each input, then anything at all.
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (plan.find(targets[i]) >= 0) reached[i % inputs] = 1;
  }
  reached.back() = plan.size();
  const ActiveRanks& active = *planner.active;
  std::vector<bool> is_used(reached.size());
  for (const Numbers& theirs : active.mesh->process_rendezvous(
           concat("grad of ", inputs, " inputs"), reached, active.timeout)) {
    for (std::size_t i = 0; i < theirs.size(); ++i) is_used[i] = is_used[i] || theirs[i] != 0;
  }
  if (!is_used.back()) fail_no_graph("grad");
  for (GradRequest* request : requests) {
    request->pass = pass;
    request->is_used = is_used;
  }
}

/// Runs this replica's part, and returns its own terms of the gradients, undefined where none came.
inline std::vector<Var> run_own_part(const Replica& replica, const GradRequest& request, Var seed) {
  GraphTask& pass = *request.pass;
  const auto is_own = [&](int task) {
    const Order& order = pass.plan.tasks[task].node->order;
    return order.sequence_nr == replica.sequence_nr && order.rank == replica.local_rank;
  };
  GraphTask::Lane lane;
  if (const int root = pass.plan.root(replica.local_rank); root >= 0 && is_own(root)) {
    pass.deliver(root, {std::move(seed)});
  } else if (root >= 0 && pass.plan.tasks[root].is_target) {
    lane.outbox.push_back({root, {std::move(seed)}});
  }
  for (int task = 0; task < pass.plan.size(); ++task) {
    if (pass.plan.tasks[task].runs && is_own(task)) pass.run_task(task, lane);
  }

  const std::vector<const Node*>& targets = request.targets;
  std::vector<Var> terms(targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const int task = pass.plan.find(targets[i]);
    if (task >= 0 && is_own(task)) terms[i] = pass.plan.tasks[task].grad;
  }
  for (const GraphTask::Letter& letter : lane.outbox) {
    const Node* node = pass.plan.tasks[letter.task].node;
    if (std::find(targets.begin(), targets.end(), node) == targets.end()) {
      fail("grad: this replica used another's copy of an input; keep it in a Parameter that ",
           "LOCKSTEP_MODULE lists, or pass it as an argument");
    }
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] == node) add_contribution(terms[i], *node, letter.gradient);
    }
  }
  return terms;
}

inline std::vector<Var> grad_inside(Replica& replica, const Var& y, const Var& seed, Vars inputs,
                                    const GradOptions& options) {
  // A value that is the same everywhere counts once.
  GradRequest request{.root =
                          y.sharding().is_per_shard() || replica.is_first() ? y.edge() : nullptr};
  for (const Var& x : inputs) request.targets.push_back(x.edge().get());
  const bool keeps_graph = options.retain_graph.value_or(options.create_graph);
  const View count{.shape = inputs.size()};
  replica.call->rendezvous(
      replica.local_rank, {"grad", &count}, &request,
      [&](std::span<void* const> offers) { plan_across_replicas(replica, offers, keeps_graph); });

  const Scoped phase(replica.phase, Phase::backward);
  std::vector<Var> gradients = run_own_part(replica, request, seed);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Var& x = inputs[i];
    Var& gradient = gradients[i];
    if (!request.is_used[i]) {
      gradient = unused_input(i, options);
      continue;
    }
    if (!gradient.defined()) gradient = Var(full_array(x.shape(), 0, x->node->dtype, x.device()));
    if (!x.sharding().is_per_shard() && replica.has_peers()) {
      gradient = all_reduce("grad", gradient);
    }
    // Every term of a sum has the gradient of the sum.
    gradient = presented(std::move(gradient), x,
                         x.sharding().kind == Sharding::partial ? Sharding{} : x.sharding());
  }
  return gradients;
}

inline void check_grad_shardings(const Var& y, const Var& given, Vars inputs) {
  refuse_mixed("grad", y.sharding());
  for (const Var& x : inputs) refuse_mixed("grad", x.sharding());
  if (!given.defined()) return;
  const Sharding& sharding = given.sharding();
  const bool is_aligned = y.sharding().kind == Sharding::shard &&
                          sharding.kind == Sharding::shard && sharding.dim == y.sharding().dim;
  if (sharding.kind == Sharding::local || is_aligned) return;
  if (sharding.kind == Sharding::replicate && y.sharding().kind != Sharding::shard) return;
  fail("grad: the output is ", describe_sharding(y.sharding()), " but its gradient is ",
       describe_sharding(sharding), "; make the gradient with ones_like(y), or from the same rows");
}

/// The gradients of `y`, weighted by `given` if that is defined. Stored gradients are untouched.
LOCKSTEP_ENTRY std::vector<Var> grad(const Var& y, Vars inputs, const Var& given,
                                     const GradOptions& options) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->requires_grad) continue;
    fail("grad: input ", i, " does not require a gradient; call requires_grad(true) on it before ",
         "the output is computed");
  }
  if (inputs.empty()) return {};
  const Scoped recording(modes().record_graph, options.create_graph);
  check_seed("grad", y, given);
  const Var seed = seed_for(y, given);
  if (is_outside_replicas()) return grad_outside(y, seed, inputs, options);
  if (!tracks_sharding()) {
    fail("grad: called inside a custom operation of a replica; call it in forward instead");
  }
  check_grad_shardings(y, given, inputs);
  return grad_inside(*context().replica, y, seed, inputs, options);
}

}  // namespace lockstep::detail
