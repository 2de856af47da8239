#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph_task.hpp"
#include "lockstep/autograd/stand_in.hpp"
#include "lockstep/distributed/backward_checks.hpp"
#include "lockstep/distributed/collectives.hpp"
#include "lockstep/distributed/grad.hpp"
#include "lockstep/distributed/graph_agreement.hpp"
#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/sharding/errors.hpp"

namespace lockstep::detail {

inline Var unused_input(std::size_t index, const GradOptions& options) {
  if (options.allow_unused) return {};
  fail("grad: the output does not depend on input ", index,
       "; pass {.allow_unused = true} to get an undefined tensor for it");
}

/// The engine's gradient may be a broadcast view or alias another, so the user gets a copy of
/// those.
inline Var as_result(Var gradient, const Var& x, Sharding sharding) {
  gradient = cast(gradient, x.dtype());
  if (!gradient.owns_memory_alone()) gradient = clone(gradient);
  return with_sharding(std::move(gradient), sharding);
}

/// The gradient of a replicated parameter is the sum of its copies', added on the first one's
/// device.
inline std::vector<Var> grad_outside(const Var& y, const Var& seed, Vars inputs,
                                     const GradOptions& options) {
  if (!y.requires_grad()) fail_no_graph("grad");
  std::vector<const Node*> targets;
  for (const Var& x : inputs) {
    for (const Var& copy : copies_of(x)) targets.push_back(copy.edge().node.get());
  }
  const auto pass = std::make_shared<GraphTask>(
      Plan({y.edge()}, targets), options.retain_graph.value_or(options.create_graph));
  Plan& plan = pass->plan;
  if (group_across_processes(plan).spans_processes()) {
    fail("grad: the output comes from replicas in several processes; call grad() inside run()");
  }
  plan.check_not_freed("grad");
  plan.check_not_aborted();
  check_not_orphaned("grad", plan);
  pass->deliver(plan.root(0), {seed});
  pass->run();

  std::vector<Var> gradients;
  for (const Var& x : inputs) {
    Var total;
    for (const Var& copy : copies_of(x)) {
      const int task = plan.find(copy.edge().node.get());
      const Var term = task >= 0 ? plan.buffer({task, copy->output}).grad : Var();
      if (!term.defined()) continue;
      add_contribution(total, x.shape(), term.dtype(), {transfer(term, x.device())});
    }
    gradients.push_back(total.defined() ? as_result(std::move(total), x, {})
                                        : unused_input(gradients.size(), options));
  }
  return gradients;
}

/// What a replica brings to the rendezvous of `grad`, and takes away from it.
struct GradRequest {
  Edge root{};  ///< It has no node if this replica seeds nothing.
  /// Under `create_graph`, a replica that does not seed the output puts it and its seed here. The
  /// gradients' graph leads to them only on the replica that does, so the other processes must keep
  /// their own nodes alive for a later pass.
  std::vector<Edge> unseeded{};
  std::vector<const Node*> targets{};
  std::shared_ptr<GraphTask> pass{};
  std::vector<bool> is_used{};  ///< For each input, whether any replica's output depends on it.
};

/// Makes one plan from the roots of all replicas, since a collective node links their graphs.
inline void plan_across_replicas(const Replica& planner, Offers<GradRequest> offers,
                                 bool keeps_graph) {
  const ActiveRanks& active = *planner.active;
  std::vector<Edge> roots(active.mesh->size());
  std::vector<const Node*> targets;
  for (const int rank : active.ranks) {
    roots[rank] = offers[rank]->root;
    targets.insert(targets.end(), offers[rank]->targets.begin(), offers[rank]->targets.end());
  }
  const auto pass = std::make_shared<GraphTask>(Plan(std::move(roots), targets), keeps_graph);
  Plan& plan = pass->plan;
  const std::size_t inputs = offers[planner.local_rank]->targets.size();
  const std::string text = concat("grad of ", inputs, " inputs");
  agree_on_collectives("grad", plan, targets, *active.mesh, {RendezvousKind::grad, text},
                       active.timeout);
  // In the first process this list is empty, since its first replica seeds the output.
  if (std::vector<Edge>& unseeded = offers[active.ranks.front()]->unseeded; !unseeded.empty()) {
    keep_for_other_processes(*planner.apply, std::move(unseeded));
  }
  plan.check_not_freed("grad");
  for (const NodeTask& task : plan.tasks) {
    if (!task.runs || task.node->order.sequence_nr == planner.sequence_nr) continue;
    fail("grad: the way to an input leads through ", task.node->operation, ", which ran before ",
         "this call; take this gradient outside the replicas, or detach() that result");
  }
  Numbers reached(inputs + 1);  // One for each input, and the last for any node at all.
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (plan.find(targets[i]) >= 0) reached[i % inputs] = 1;
  }
  reached.back() = plan.size();
  std::vector<bool> is_used(reached.size());
  for (const Numbers& theirs : process_rendezvous(
           active.mesh->process_group(), {RendezvousKind::grad, text}, active.timeout, reached)) {
    for (std::size_t i = 0; i < theirs.size(); ++i) is_used[i] = is_used[i] || theirs[i] != 0;
  }
  if (!is_used.back()) fail_no_graph("grad");
  for (const int rank : active.ranks) {
    offers[rank]->pass = pass;
    offers[rank]->is_used = is_used;
  }
}

/// Runs this replica's nodes, and returns its own term of each input's gradient, which is undefined
/// if there is none.
inline std::vector<Var> run_own_part(const Replica& replica, GraphTask& pass, Vars inputs,
                                     const Var& seed) {
  Plan& plan = pass.plan;
  const auto is_own = [&](int task) {
    const Order& order = plan.tasks[task].node->order;
    return order.sequence_nr == replica.sequence_nr && order.rank == replica.local_rank;
  };
  GraphTask::ThreadState thread;
  if (const Plan::Link root = plan.root(replica.local_rank); root.task >= 0 && is_own(root.task)) {
    pass.deliver(root, {seed});
  } else if (root.task >= 0 && plan.tasks[root.task].is_target) {
    thread.outbox.push_back({root, {seed}});
  }
  for (int task = 0; task < plan.size(); ++task) {
    if (plan.tasks[task].runs && is_own(task)) pass.run_task(task, thread);
  }

  std::vector<Var> terms(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const int task = plan.find(inputs[i]->node.get());
    if (task >= 0 && is_own(task)) terms[i] = plan.buffer({task, inputs[i]->output}).grad;
  }
  // The gradients of inputs from before this parallel apply are still in the outbox.
  for (const auto& [to, gradient] : thread.outbox) {
    const Node* node = plan.tasks[to.task].node;
    if (std::ranges::none_of(inputs, [&](const Var& x) { return x->node.get() == node; })) {
      fail("grad: this replica used another's copy of an input; keep it in a Parameter that ",
           "LOCKSTEP_MODULE lists, or pass it as an argument");
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]->node.get() != node || inputs[i]->output != to.output) continue;
      add_contribution(terms[i], inputs[i].shape(), wide(inputs[i].dtype()), gradient);
    }
  }
  return terms;
}

/// Returns the sharding of the gradient of `y` with respect to `x`.
inline Sharding sharding_of_gradient(const Var& y, const Var& x) {
  const Sharding& own = x.sharding();
  if (own.kind == Sharding::shard) return own;
  // Every term of a partial sum has the gradient of the whole sum, which is replicated.
  if (own.kind == Sharding::partial) return {};
  if (own.kind == Sharding::replicate)
    return {.hash = y.sharding().is_shared() ? y.sharding().hash : 0};
  // The gradient of a constant is not all-reduced, since each replica may have put its own values
  // in it. If the output may depend on the samples, and no dimension of the constant could index
  // them, each replica's gradient is one term of the whole batch's.
  const Sharding::Kind output = y.sharding().kind;
  const bool may_have_met_rows =
      output == Sharding::replicate || y.sharding().is_from_rows() || y.sharding().is_whole_batch;
  if (own.kind == Sharding::constant && may_have_met_rows) {
    const std::int64_t samples = std::max<std::int64_t>(local_batch_size(), 1);
    const bool may_hold_rows =
        std::ranges::any_of(x.shape(), [&](auto size) { return size % samples == 0; });
    if (output != Sharding::constant && !may_hold_rows) {
      return {.kind = Sharding::partial, .is_inferred = true, .cause = "grad"};
    }
    warn_of_operand("grad", own,
                    "gets only this replica's part of its gradient; write whole(t) if it is one "
                    "constant, or along(d, t) if it holds rows");
  }
  return {.kind = own.kind == Sharding::sample ? own.kind : Sharding::local,
          .position = own.position,
          .cause = "grad"};
}

inline std::vector<Var> grad_inside(Replica& replica, const Var& y, const Var& seed, Vars inputs,
                                    const GradOptions& options) {
  // A replicated output counts once, so only the first replica seeds it.
  GradRequest request;
  if (y.sharding().is_per_shard() || replica.is_first()) {
    request.root = y.edge();
  } else if (options.create_graph) {
    request.unseeded.push_back(y.edge());
    request.unseeded.push_back(seed.edge());
  }
  for (const Var& x : inputs) request.targets.push_back(x.edge().node.get());
  const bool keeps_graph = options.retain_graph.value_or(options.create_graph);
  const View count{.shape = inputs.size()};
  replica.apply->rendezvous(
      replica.local_rank, {RendezvousKind::grad, {}, &count}, request,
      [&](Offers<GradRequest> offers) { plan_across_replicas(replica, offers, keeps_graph); });

  std::vector<Sharding> shardings;
  for (const Var& x : inputs) shardings.push_back(sharding_of_gradient(y, x));
  const Scoped phase(replica.phase, Phase::backward);
  std::vector<Var> gradients = run_own_part(replica, *request.pass, inputs, seed);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Var& x = inputs[i];
    Var& gradient = gradients[i];
    if (!request.is_used[i]) {
      gradient = unused_input(i, options);
      continue;
    }
    if (!gradient.defined()) gradient = Var(full_array(x.shape(), 0, wide(x.dtype()), x.device()));
    if (!x.sharding().is_per_shard() && replica.has_peers()) {
      gradient = all_reduce("grad", cast(gradient, wide(x.dtype())));
    }
    gradient = as_result(std::move(gradient), x, shardings[i]);
  }
  return gradients;
}

inline void check_grad_shardings(const Var& y, const Var& given, Vars inputs) {
  refuse_mixed("grad", y.sharding());
  if (!y.sharding().is_per_shard()) {
    // Only the first replica's output is seeded, so it must stand for all.
    expect_equal("grad", y.sharding());
    warn_if_expanded("grad", y.sharding());
  }
  for (const Var& x : inputs) {
    refuse_mixed("grad", x.sharding());
    const Sharding& own = x.sharding();
    if (!own.is_per_shard()) warn_if_expanded("grad", own);
    // Every replica seeds an output that is not replicated. Their gradients add up at a replicated
    // input, and on the way back through a collective.
    const bool stays_apart = own.is_per_shard() && !own.is_from_rows();
    if (y.sharding().is_per_shard() && (!stays_apart || y.sharding().is_whole_batch)) {
      expect_own_term("grad", y.sharding());
    }
  }
  if (!given.defined()) return;
  const Sharding& sharding = given.sharding();
  const bool is_aligned = y.sharding().kind == Sharding::shard &&
                          sharding.kind == Sharding::shard && sharding.dim == y.sharding().dim &&
                          sharding.stretches == y.sharding().stretches;
  if ((sharding.is_per_shard() && !sharding.is_from_rows()) || is_aligned) return;
  if (sharding.kind == Sharding::replicate && y.sharding().kind != Sharding::shard) return;
  fail("grad: the output is ", describe_sharding(y.sharding()), " but its gradient is ",
       describe_sharding(sharding), "; make the gradient with ones_like(y), or from the same rows");
}

/// Inside `recompute`, the first run keeps copies of the gradients, and a rerun takes those. It
/// could not compute them, since that may need the other replicas, and the graph of the arguments.
inline std::vector<Var> grad_in_recompute(RecomputeObserver& run, const Var& y, Vars inputs,
                                          const Var& given, const GradOptions& options) {
  run.on_read(inputs);
  const std::shared_ptr<KeptResult> kept = run.kept_result("grad", {y, given});
  std::vector<Var> gradients;
  if (run.is_rerun) {
    for (const Var& x : kept->tensors) gradients.push_back(copied_stand_in(x));
    return gradients;
  }
  const Scoped<Replay*> unlogged(context().replay, nullptr);
  gradients = grad(y, inputs, given, options);
  for (const Var& x : gradients) kept->tensors.push_back(copied_stand_in(x));
  return gradients;
}

LOCKSTEP_INLINE std::vector<Var> grad(const Var& y, Vars inputs, const Var& given,
                                      const GradOptions& options) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) fail_undefined_tensor();
    if (inputs[i].requires_grad()) continue;
    fail("grad: input ", i, " does not require a gradient; call requires_grad(true) on it before ",
         "the output is computed");
  }
  if (inputs.empty()) return {};
  if (RecomputeObserver* run = recompute_observer())
    return grad_in_recompute(*run, y, inputs, given, options);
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
