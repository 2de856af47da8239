#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/optim/clip.hpp"
#include "lockstep/optim/step.hpp"

namespace lockstep::detail {

struct ParameterGroup {
  Settings settings{};
  std::vector<ParamState> members{};
  std::optional<double> initial_lr{};  ///< The rate that the first schedule found.
};

inline std::string settings_of(const Settings& settings) {
  std::string text;
  for_each_setting(settings, [&](const std::string& name, double value) {
    text += concat(text.empty() ? "" : ", ", name, " ", all_digits(value));
  });
  return text;
}

/// What an optimizer is, apart from its options' names. Schedules and checkpoints share it.
struct OptimizerCore {
  const char* name = "";
  std::shared_ptr<const UpdateMethod> method{};
  Partition partition = whole_copies;
  bool skips_nonfinite = false;
  std::vector<ParameterGroup> groups{};

  LOCKSTEP_ENTRY void add_group(const ParameterList& parameters, const Settings& settings) {
    if (parameters.empty()) {
      fail(name, ": the list of parameters is empty; pass module.parameters()");
    }
    std::set<const Variable*> known;
    for (const ParameterGroup& group : groups) {
      for (const ParamState& member : group.members) known.insert(member.parameter.identity());
    }
    ParameterGroup group{.settings = settings};
    for (const Var& parameter : parameters) {
      check_trainable(parameter);
      if (known.contains(parameter.identity())) {
        fail(name, ": the parameter '", parameter.array().storage->label, "' of shape ",
             parameter.shape(), " is in two groups; list it in one");
      }
      group.members.push_back({.parameter = parameter});
    }
    groups.push_back(std::move(group));
  }

  LOCKSTEP_ENTRY bool step() {
    refuse_inside_replica("step", "call it after backward(), outside run()");
    const GroupScope scope = group_scope();
    std::optional<Step> launches =
        reporting_failure(scope.process_group(), scope.timeout, [&] { return plan_step(); });
    // Each process updates its own copies, which stay equal only if all take the same step.
    if (scope.mesh != nullptr) {
      scope.mesh->process_rendezvous(describe_step(launches.has_value()), {}, scope.timeout);
    }
    if (launches) launches->run();
    return launches.has_value();
  }

  LOCKSTEP_ENTRY void clear_gradients() const {
    refuse_inside_replica("zero_grad", "call it outside run()");
    for (const ParameterGroup& group : groups) {
      for (const ParamState& member : group.members) {
        if (AccumulateGrad* leaf = member.parameter.leaf()) clear_gradient(*leaf);
      }
    }
  }

 private:
  /// Absent if the step is to be skipped.
  std::optional<Step> plan_step() {
    std::vector<Var> reached;
    for (const ParameterGroup& group : groups) {
      for (const ParamState& member : group.members) {
        refuse_spoiled("step", member.parameter);
        if (gradient_of(member.parameter).defined()) reached.push_back(member.parameter);
      }
    }
    if (skips_nonfinite && !reached.empty()) {
      double square = 0;
      read_values(squared_gradient_norm(reached), &square);
      if (!std::isfinite(square)) return std::nullopt;
    }
    Step launches(method, partition);
    for (ParameterGroup& group : groups) {
      for (ParamState& member : group.members) {
        if (gradient_of(member.parameter).defined()) launches.add(group.settings, member);
      }
    }
    return launches;
  }

  GroupScope group_scope() const {
    for (const ParameterGroup& group : groups) {
      for (const ParamState& member : group.members) {
        const AccumulateGrad* leaf = member.parameter.leaf();
        if (leaf == nullptr || leaf->bucket == nullptr ||
            leaf->bucket->mesh().process_group() == nullptr) {
          continue;
        }
        return {&leaf->bucket->mesh(), leaf->bucket->timeout()};
      }
    }
    return {};
  }

  std::string describe_step(bool is_taken) const {
    std::string text = concat(is_taken ? "a step of " : "a skipped step of ", name);
    for (const auto& [settings, members, initial_lr] : groups) {
      const auto has_gradient = [](const ParamState& member) {
        return gradient_of(member.parameter).defined();
      };
      text += concat(" (", std::ranges::count_if(members, has_gradient), " gradients, ",
                     settings_of(settings), ")");
    }
    return text;
  }

  void check_trainable(const Var& parameter) const {
    if (parameter->node != nullptr && parameter.leaf() == nullptr) {
      fail(name, ": a tensor of shape ", parameter.shape(), " is the result of ",
           parameter->node->operation, ", and only a leaf can be trained; make it a Parameter");
    }
    if (!is_floating(parameter.dtype()) || !is_dense(parameter.array())) {
      fail(name, ": a tensor of ", parameter.dtype(), " with shape ", parameter.shape(),
           " and strides ", parameter.array().strides, " cannot be trained; make it a Parameter");
    }
  }
};

}  // namespace lockstep::detail
