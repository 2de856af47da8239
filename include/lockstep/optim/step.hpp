#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/group_pass.hpp"
#include "lockstep/optim/clip.hpp"
#include "lockstep/optim/trained.hpp"

namespace lockstep::detail {

struct ParameterGroup {
  UpdateRule rule{};
  std::vector<Trained> members{};
  std::optional<double> initial_lr{};  ///< The rate that the first schedule found.
};

/// The kernel launches of one optimizer step. Adding to it does all that can fail for want of
/// memory, so that a step changes every weight or none.
class Step {
 public:
  void add(const UpdateRule& rule, Trained& trained) {
    const std::shared_ptr<Copies> replicated = trained.parameter->copies.lock();
    const std::vector<Var> copies = copies_of(trained.parameter);
    Leaf& first = *trained.parameter.leaf();
    if (replicated != nullptr) {
      replicated->mirrors->refresh();
      first.bucket->refresh();
    }
    trained.prepare(copies, state_count(rule));
    const auto& veto = health_of(first).veto;
    Work& work = work_for(replicated != nullptr ? replicated->mirrors.get() : nullptr);
    for (std::size_t rank = 0; rank < copies.size(); ++rank) {
      const Array& weight = copies[rank].array();
      CopyState& state = trained.states[rank];
      const float* flag = veto != nullptr ? (*veto)[rank].as<float>() : nullptr;
      launch_for(work.launches[rank], {weight.device(), weight.dtype, &rule, flag})
          .slots.push_back({weight.data,
                            gradient_of(copies[rank]).data,
                            state.master.data,
                            {state.moments[0].data, state.moments[1].data, state.moments[2].data},
                            state.steps.as<std::int64_t>(),
                            weight.numel()});
      written_.emplace_back(weight.storage.get(), &state);
    }
  }

  void run() {
    for (const auto& [storage, state] : written_) {
      storage->begin_write();
      state->master_version = storage->version();
    }
    for (const std::shared_ptr<Work>& work : works_) {
      // A GPU's launch returns at once, sooner than another thread would wake.
      if (work->team == nullptr || work->team->device(0).is_cuda()) {
        for (int rank = 0; rank < std::ssize(work->launches); ++rank) issue(*work, rank);
      } else {
        std::make_shared<Call>(whole_region(*work->team, work->timeout), Phase::solo)
            ->run([work](Replica& replica) { issue(*work, replica.rank); });
      }
    }
  }

 private:
  struct Target {
    Device device;
    DType dtype;
    const UpdateRule* rule;
    const float* veto;

    friend bool operator==(const Target&, const Target&) = default;
  };
  struct Launch {
    Target target;
    std::vector<UpdateSlot> slots;
  };
  /// What one team does, or, with none, the caller.
  struct Work {
    Team* team;
    Seconds timeout;
    std::vector<std::vector<Launch>> launches;  ///< For each rank.
  };

  Work& work_for(const Mirrors* mirrors) {
    Team* team = mirrors != nullptr ? &mirrors->team : nullptr;
    for (const std::shared_ptr<Work>& work : works_) {
      if (work->team == team) return *work;
    }
    Work& work = *works_.emplace_back(std::make_shared<Work>());
    work.team = team;
    work.timeout = mirrors != nullptr ? std::max(mirrors->timeout, default_timeout) : Seconds{};
    work.launches.resize(team != nullptr ? team->size() : 1);
    return work;
  }

  static Launch& launch_for(std::vector<Launch>& launches, const Target& target) {
    for (Launch& launch : launches) {
      if (launch.target == target) return launch;
    }
    return launches.emplace_back(Launch{target, {}});
  }

  static void issue(const Work& work, int rank) {
    for (const auto& [target, slots] : work.launches[rank]) {
      const Span span("optimizer step", target.device, work.team != nullptr ? rank : caller_row);
      queue_of(target.device).update(target.dtype, *target.rule, slots, target.veto);
    }
  }

  std::vector<std::shared_ptr<Work>> works_;
  std::vector<std::pair<Storage*, CopyState*>> written_;
};

/// What an optimizer is, apart from its options' names. Schedules and checkpoints share it.
struct OptimizerCore {
  const char* name = "";
  bool skips_nonfinite = false;
  std::vector<ParameterGroup> groups{};

  LOCKSTEP_ENTRY void add_group(const ParameterList& parameters, const UpdateRule& rule) {
    if (parameters.empty())
      fail(name, ": the list of parameters is empty; pass module.parameters()");
    std::set<const Variable*> known;
    for (const ParameterGroup& group : groups) {
      for (const Trained& member : group.members) known.insert(member.parameter.identity());
    }
    ParameterGroup group{.rule = rule};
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
        reporting_failure(scope.peers(), scope.timeout, [&] { return plan_step(); });
    // Each process updates its own copies, which stay equal only if all take the same step.
    if (scope.team != nullptr)
      scope.team->confer(describe_step(launches.has_value()), {}, scope.timeout);
    if (launches) launches->run();
    return launches.has_value();
  }

  void clear_gradients() const {
    refuse_inside_replica("zero_grad", "call it outside run()");
    for (const ParameterGroup& group : groups) {
      for (const Trained& member : group.members) {
        if (Leaf* leaf = member.parameter.leaf()) clear_gradient(*leaf);
      }
    }
  }

 private:
  /// Absent if the step is to be skipped.
  std::optional<Step> plan_step() {
    std::vector<Var> reached;
    for (const ParameterGroup& group : groups) {
      for (const Trained& member : group.members) {
        refuse_spoiled("step", member.parameter);
        if (gradient_of(member.parameter).defined()) reached.push_back(member.parameter);
      }
    }
    if (skips_nonfinite && !reached.empty()) {
      double square = 0;
      read_values(squared_gradient_norm(reached), &square);
      if (!std::isfinite(square)) return std::nullopt;
    }
    Step launches;
    for (ParameterGroup& group : groups) {
      for (Trained& member : group.members) {
        if (gradient_of(member.parameter).defined()) launches.add(group.rule, member);
      }
    }
    return launches;
  }

  GroupScope group_scope() const {
    for (const ParameterGroup& group : groups) {
      for (const Trained& member : group.members) {
        const Leaf* leaf = member.parameter.leaf();
        if (leaf == nullptr || leaf->bucket == nullptr || leaf->bucket->team().peers() == nullptr)
          continue;
        return {&leaf->bucket->team(), leaf->bucket->timeout()};
      }
    }
    return {};
  }

  std::string describe_step(bool is_taken) const {
    std::string text = concat(is_taken ? "a step of " : "a skipped step of ", name);
    for (const auto& [rule, members, initial_lr] : groups) {
      const auto has_gradient = [](const Trained& member) {
        return gradient_of(member.parameter).defined();
      };
      text += concat(" (", std::ranges::count_if(members, has_gradient), " gradients, lr ", rule.lr,
                     ", weight_decay ", rule.weight_decay, ", momentum ",
                     rule.optimizer == Optimizer::sgd ? rule.momentum : rule.beta1, ")");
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
