#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/optim/grad_scaler_options.hpp"
#include "lockstep/optim/optimizer_core.hpp"
#include "lockstep/optim/param_state.hpp"
#include "lockstep/optim/unscaling.hpp"

namespace lockstep::detail {

/// All of a `GradScaler`'s state, and the order that its calls must keep within an iteration.
struct ScalerCore {
  /// What has happened to one optimizer since the last update.
  struct Progress {
    std::weak_ptr<OptimizerCore> optimizer{};
    bool spans_processes = false;
    bool has_stepped = false;
    Array overflow{};  ///< From `unscale_gradients`. It is undefined until that has run.
  };

  /// Throws unless the optimizer may be unscaled or stepped now.
  Progress& progress_of(const char* operation, const std::shared_ptr<OptimizerCore>& optimizer) {
    require_scaled(operation);
    if (std::exchange(is_resumed, false)) {
      for (Progress& earlier : iteration) earlier = Progress{earlier.optimizer};
    }
    for (Progress& progress : iteration) {
      if (progress.optimizer.lock() != optimizer) continue;
      if (!progress.has_stepped) return progress;
      fail(operation, ": step() has already been called on this ", optimizer->name, " since the ",
           "last update(); call unscale_() before step(), and update() after it");
    }
    return iteration.emplace_back(Progress{optimizer});
  }

  void require_scaled(const char* operation) const {
    if (has_scaled) return;
    fail(operation, ": this scaler has scaled no loss; write scaler.scale(loss).backward()");
  }

  /// Returns the parameters that have gradients.
  static std::vector<Var> reached_parameters(const char* operation,
                                             const OptimizerCore& optimizer) {
    std::vector<Var> reached;
    for (const ParameterGroup& group : optimizer.groups) {
      for (const ParamState& member : group.members) {
        refuse_spoiled(operation, member.parameter);
        if (has_gradient(member.parameter)) reached.push_back(member.parameter);
      }
    }
    return reached;
  }

  /// Unscales those gradients that are still scaled. Returns false if an earlier call has left
  /// nothing to do. So an iteration that failed can start again from `zero_grad`, and a parameter
  /// of two optimizers is unscaled once.
  bool unscale(const char* operation, const std::vector<Var>& reached, Progress& progress,
               const ReplicaGroup& processes) {
    std::vector<Var> scaled;
    progress.spans_processes = processes.spans_processes();
    for (const Var& parameter : reached) {
      const Unscaling unscaling = health_of(parameter).unscaling;
      if (unscaling == Unscaling::mixed) {
        fail(operation, ": a backward has added to the gradient of '",
             parameter.array().storage->label, "' since it was unscaled; call unscale_() only ",
             "after the last backward, and zero_grad() now");
      }
      if (unscaling == Unscaling::pending) scaled.push_back(parameter);
      refuse_own_overflow(operation, parameter, progress);
    }
    if (scaled.empty() && progress.overflow.defined()) return false;
    if (processes.spans_processes()) compare_with(processes);
    if (!reached.empty()) progress.overflow = unscale_gradients(reached, scaled, scale);
    return true;
  }

  /// Clipping several optimizers' gradients by their joint norm turns one's overflow into NaN in
  /// all. So with several, a step looks again at the gradients that `unscale_` has checked.
  void check_again(const std::vector<Var>& reached, Progress& progress) const {
    if (iteration.size() == 1) return;
    const Array now = unscale_gradients(reached, {}, scale);
    progress.overflow = computed_number<math::Add>(
        now.device(), now, DeviceNumber(progress.overflow).on(now.device()));
  }

  /// Forgets what has happened to the optimizers and their gradients.
  void end_iteration() {
    for (const Progress& progress : iteration) {
      const std::shared_ptr<OptimizerCore> optimizer = progress.optimizer.lock();
      if (optimizer == nullptr) continue;
      for (const ParameterGroup& group : optimizer->groups) {
        for (const ParamState& member : group.members) {
          if (member.parameter.leaf() == nullptr) continue;
          health_of(member.parameter).unscaling = Unscaling::pending;
        }
      }
    }
    iteration.clear();
    is_resumed = false;
  }

  optim::GradScalerOptions options{};
  LossScale scale{};
  std::vector<Progress> iteration{};
  std::atomic<bool> has_scaled{false};
  /// Set by a load, after which the next step starts a new iteration. That waits until then, since
  /// a load that is refused must change nothing.
  bool is_resumed = false;
  /// Whether the processes have compared their scales since the host last set this one's.
  bool is_scale_compared = false;

 private:
  /// An overflow that only one process sees would give that process a scale of its own.
  void refuse_own_overflow(const char* operation, const Var& parameter,
                           const Progress& progress) const {
    const bool is_shared = replica_group_of(parameter).spans_processes();
    const auto differs = [&](const Progress& other) {
      return (other.overflow.defined() || &other == &progress) &&
             other.spans_processes != is_shared;
    };
    if (std::ranges::none_of(iteration, differs)) return;
    fail(operation, ": '", parameter.array().storage->label, "' belongs to ",
         is_shared ? "all processes" : "this process alone", ", but other parameters of this ",
         "scaler do not, so the processes' scales could differ; wrap every module with the group");
  }

  /// The first process's scale multiplies the loss, and each divides by its own, so they must be
  /// equal. Updates keep them so, and only a scale that the host has set is read.
  void compare_with(const ReplicaGroup& processes) {
    const std::string rule = concat(
        "a GradScaler with growth_factor ", all_digits(options.growth_factor), ", backoff_factor ",
        all_digits(options.backoff_factor), " and growth_interval ", options.growth_interval);
    const std::vector<int> is_new = processes.process_rendezvous(
        {RendezvousKind::optimizer_step, rule}, int{!is_scale_compared});
    if (std::ranges::max(is_new) == 0) return;
    const std::string values =
        concat("a GradScaler with a scale of ", all_digits(scale.scale.read()),
               " and a growth tracker of ", scale.growth_tracker.read());
    processes.process_rendezvous({RendezvousKind::optimizer_step, values});
    is_scale_compared = true;
  }
};

}  // namespace lockstep::detail
