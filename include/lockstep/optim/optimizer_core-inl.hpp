#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/distributed/running_statistics.hpp"
#include "lockstep/optim/clip.hpp"
#include "lockstep/optim/optimizer_core.hpp"
#include "lockstep/optim/state_account.hpp"
#include "lockstep/optim/step.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string describe_settings(const Settings& settings) {
  std::string text;
  for_each_setting(settings, [&](const std::string& name, double value) {
    text += concat(text.empty() ? "" : ", ", name, " ", all_digits(value));
  });
  return text;
}

/// Checks the gradients and allocates the state, but writes no weight. Returns nothing if
/// `skip_nonfinite` skips the step.
inline std::optional<Step> plan_step(OptimizerCore& core) {
  if (core.processes_may_differ) {
    fail("step: an earlier step of ", core.name, " failed halfway, so the processes' weights may ",
         "differ; load a checkpoint");
  }
  std::vector<Var> reached;
  for (const ParameterGroup& group : core.groups) {
    for (const ParamState& member : group.members) {
      refuse_spoiled("step", member.parameter);
      if (has_gradient(member.parameter)) reached.push_back(member.parameter);
    }
  }
  if (core.skips_nonfinite && !reached.empty()) {
    double square = 0;
    read_values(squared_gradient_norm(reached), &square);
    if (!std::isfinite(square)) return std::nullopt;
  }
  Step launches(core.method, core.partition, core.is_sharded);
  for (ParameterGroup& group : core.groups) {
    for (ParamState& member : group.members) {
      const AllocatingState allocating(member, *core.method, core.is_sharded);
      if (core.is_sharded) mark_sharded(member.parameter, core.life);
      if (has_gradient(member.parameter)) launches.add(group.settings, member);
    }
  }
  return launches;
}

LOCKSTEP_INLINE ReplicaGroup group_across_processes(const OptimizerCore& core) {
  for (const ParameterGroup& group : core.groups) {
    for (const ParamState& member : group.members) {
      const ReplicaGroup replicas = replica_group_of(member.parameter);
      if (replicas.spans_processes()) return replicas;
    }
  }
  return {};
}

/// Returns the text that the processes compare before a step, and that the error shows if they
/// differ.
inline std::string describe_step(const OptimizerCore& core, bool is_taken) {
  std::string text = concat(is_taken ? "a step of " : "a skipped step of ",
                            core.is_sharded ? "a sharded " : "", core.name);
  for (const ParameterGroup& group : core.groups) {
    const auto is_reached = [](const ParamState& member) { return has_gradient(member.parameter); };
    text += concat(" (", std::ranges::count_if(group.members, is_reached), " gradients, ",
                   describe_settings(group.settings), ")");
  }
  return text;
}

/// Settles what the forward passes behind the gradients have changed: a step that is taken keeps
/// it, and a skipped one undoes it.
inline void settle_forward_passes(const OptimizerCore& core, bool is_taken) {
  std::set<std::shared_ptr<const UndoList>> lists;
  for (const ParameterGroup& group : core.groups) {
    for (const ParamState& member : group.members) {
      AccumulateGrad* leaf = member.parameter.leaf();
      if (leaf == nullptr || leaf->sink().health().undos == nullptr) continue;
      lists.insert(std::exchange(leaf->sink().health().undos, nullptr));
    }
  }
  if (!is_taken) {
    UndoList undos;
    for (const auto& list : lists) undos.insert(undos.end(), list->begin(), list->end());
    keep_earliest(undos);
    for (const std::shared_ptr<const Undo>& undo : undos) undo->run();
    restore_nonfinite_statistics();
  }
  end_statistics_step();
}

inline void check_trainable(const char* name, const Var& parameter) {
  if (parameter->node != nullptr && parameter.leaf() == nullptr) {
    fail(name, ": a tensor of shape ", parameter.shape(), " is the result of ",
         parameter->node->operation, ", and only a leaf can be trained; make it a Parameter");
  }
  if (!is_floating(parameter.dtype()) || !is_dense(parameter.array())) {
    fail(name, ": a tensor of ", parameter.dtype(), " with shape ", parameter.shape(),
         " and strides ", parameter.array().strides, " cannot be trained; make it a Parameter");
  }
}

LOCKSTEP_INLINE OptimizerCore::OptimizerCore() : life(std::make_shared<char>()) {}
LOCKSTEP_INLINE OptimizerCore::~OptimizerCore() = default;

LOCKSTEP_INLINE void OptimizerCore::add_group(const ParameterList& parameters,
                                              const Settings& settings) {
  if (parameters.empty()) {
    fail(name, ": the list of parameters is empty; pass module.parameters()");
  }
  if (is_sharded && !method->is_elementwise()) {
    fail(name, ": .sharded gives each replica a range of a parameter's elements, but this ",
         "optimizer needs whole tensors; set .is_elementwise if it updates each element alone, ",
         "or leave out .sharded");
  }
  std::set<const Variable*> known;
  for (const ParameterGroup& group : groups) {
    for (const ParamState& member : group.members) known.insert(member.parameter.identity());
  }
  ParameterGroup group{.settings = settings, .members = {}};
  for (const Var& parameter : parameters) {
    check_trainable(name, parameter);
    if (known.contains(parameter.identity())) {
      fail(name, ": the parameter '", parameter.array().storage->label, "' of shape ",
           parameter.shape(), " is in two groups; list it in one");
    }
    group.members.push_back({.parameter = parameter});
  }
  groups.push_back(std::move(group));
  for (const Var& parameter : parameters) {
    if (is_sharded) mark_sharded(parameter, life);
  }
  if (skips_nonfinite && statistics_copies == nullptr) statistics_copies = keep_statistics_copies();
}

LOCKSTEP_INLINE bool OptimizerCore::step() {
  refuse_inside_replica("step", "call it after backward(), outside run()");
  const ReplicaGroup processes = group_across_processes(*this);
  std::optional<Step> launches = processes.reporting_failure([&] { return plan_step(*this); });
  // Each process updates its own copies, which stay equal only if all take the same step.
  RandomState random = method->calls_operations() ? random_state() : RandomState{};
  if (processes.spans_processes()) {
    const std::string step_text = describe_step(*this, launches.has_value());
    random =
        processes.process_rendezvous({RendezvousKind::optimizer_step, step_text}, random).front();
  }
  if (launches && processes.spans_processes() && method->calls_operations()) {
    processes_may_differ = true;
    processes.reporting_failure([&] { launches->run(random); });
    processes.process_rendezvous({RendezvousKind::optimizer_step, "the end of a step"});
    processes_may_differ = false;
  } else if (launches) {
    launches->run(random);
  }
  if (launches) launches->all_gather_weights();
  if (skips_nonfinite) settle_forward_passes(*this, launches.has_value());
  return launches.has_value();
}

LOCKSTEP_INLINE void OptimizerCore::clear_gradients() const {
  refuse_inside_replica("zero_grad", "call it outside run()");
  for (const ParameterGroup& group : groups) {
    for (const ParamState& member : group.members) {
      if (AccumulateGrad* leaf = member.parameter.leaf()) leaf->sink().clear();
    }
  }
}

}  // namespace lockstep::detail
