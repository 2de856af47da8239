#pragma once

#include <cudnn.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/conv_plan.hpp"

namespace lockstep::detail::cuda {

/// Goes through cuDNN's engines, best first, until one `suits` the problem and runs without
/// an error. If the problem `is_timed`, it times several and keeps the fastest. Unless it is timed
/// or memory is short, the choice depends only on the problem and the model of GPU, so runs repeat
/// bit for bit.
class PlanSearch {
 public:
  static constexpr Index no_shortage = std::numeric_limits<Index>::max();

  /// A workspace of `unavailable_bytes` or more is known not to fit. Pass `no_shortage` if there is
  /// no such size.
  PlanSearch(const Launcher& launcher, cudnnHandle_t handle, const ConvProblem& problem,
             const ConvData& data, Index unavailable_bytes)
      : launcher_(launcher),
        handle_(handle),
        problem_(problem),
        data_(data),
        unavailable_bytes_(unavailable_bytes) {}

  /// Returns the chosen plan, which has already been queued on the data, or nothing.
  std::optional<ConvPlan> run() {
    if (!accepts(graph_->try_finalize(handle_))) return std::nullopt;
    DeviceAllocator& allocator = launcher_.allocator();
    const std::uint64_t segments = allocator.segments_added();
    search();
    // The workspaces of the rejected plans would otherwise stay in the allocator's cache, where
    // NCCL and other processes cannot use the memory.
    if (attempts_ > 1) allocator.free_idle_segments_after(segments);
    // The output holds the result of the plan that was timed last, and must have the chosen one's.
    if (best_ && problem_.is_timed) {
      const Scratch workspace = launcher_.scratch(best_->workspace_bytes);
      best_->run(handle_, data_, workspace.as());
    }
    return std::move(best_);
  }

  const std::string& last_refusal() const { return failure_.empty() ? refusal_ : failure_; }
  /// Returns the size of the smallest workspace that did not fit, or `no_shortage`.
  Index unavailable_bytes() const { return unavailable_bytes_; }

 private:
  static constexpr int most_timed = 10;
  /// When this many engines have failed to run, the GPU is taken to be at fault, and we throw.
  static constexpr int most_failures = 8;

  void search() {
    try_ranked(CUDNN_HEUR_MODE_A);
    // A fused problem stops here, since a fallback engine would lose more than fusing gains.
    if (problem_.is_fused()) return;
    if (!best_) try_ranked(CUDNN_HEUR_MODE_FALLBACK);
    if (!best_) try_plans(large_plans_);
    if (!best_) try_unranked();
    if (catch_all_ && (!best_ || problem_.is_timed)) try_config(std::move(*catch_all_));
    for (EngineConfig& config : uncompiled_) {
      if (!best_) try_config(std::move(config));
    }
  }

  bool has_enough() const { return successes_ >= (problem_.is_timed ? most_timed : 1); }

  /// Tries the engines that a heuristic recommends, in its order. Unless the search is timed, a
  /// plan with a very large workspace is kept for later.
  void try_ranked(cudnnBackendHeurMode_t mode) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_->get())
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
    if (!accepts(heuristic.try_finalize())) return;
    for (Descriptor& configuration :
         heuristic.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                              heuristic.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS))) {
      if (has_enough()) return;
      std::optional<ConvPlan> plan = plan_or_defer(EngineConfig::of(std::move(configuration)));
      if (!plan) continue;
      if (problem_.is_timed || plan->workspace_bytes <= modest_workspace()) {
        consider(std::move(*plan));
      } else {
        large_plans_.push_back(std::move(*plan));
      }
    }
  }

  /// Tries every engine by index. The heuristics list only a few, and may list none that is
  /// accurate enough, as for dilated convolutions in float without TF32. There is no ranking here,
  /// so engines with tensor cores go first, and then those with small workspaces.
  void try_unranked() {
    std::vector<ConvPlan> plans;
    for (Index index = 0, count = graph_->engine_count(); index < count; ++index) {
      std::optional<EngineConfig> config = EngineConfig::at(*graph_, index);
      if (!config) continue;
      if (auto plan = plan_or_defer(std::move(*config))) plans.push_back(std::move(*plan));
    }
    const auto cost = [](const ConvPlan& plan) {
      return std::pair(!plan.config.uses_tensor_cores(), plan.workspace_bytes);
    };
    std::stable_sort(plans.begin(), plans.end(),
                     [&](const ConvPlan& a, const ConvPlan& b) { return cost(a) < cost(b); });
    try_plans(plans);
  }

  void try_plans(std::vector<ConvPlan>& plans) {
    for (ConvPlan& plan : plans) {
      if (!has_enough()) consider(std::move(plan));
    }
  }

  void try_config(EngineConfig config) {
    if (auto plan = plan_for(std::move(config))) consider(std::move(*plan));
  }

  /// Returns a plan for an engine, or nothing if the engine is unsuitable or deferred. The
  /// catch-all engine is deferred to the end of the search. So are the engines that take seconds to
  /// compile, unless the search is timed, in which case the user has accepted a slow start.
  std::optional<ConvPlan> plan_or_defer(EngineConfig config) {
    if (!suits(config, problem_)) return std::nullopt;
    if (config.is_catch_all()) {
      if (!catch_all_) catch_all_ = std::move(config);
    } else if (!problem_.is_timed && config.is_compiled_at_run_time()) {
      uncompiled_.push_back(std::move(config));
    } else {
      return plan_for(std::move(config));
    }
    return std::nullopt;
  }

  std::optional<ConvPlan> plan_for(EngineConfig config) {
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.configuration.get());
    // Before cuDNN 9.8, a plan needs the handle.
    if (cudnnGetVersion() < 90800) plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_);
    if (!accepts(plan.try_finalize())) return std::nullopt;
    const Index bytes = plan.read<Index>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0);
    return ConvPlan{graph_, std::move(config), std::move(plan), bytes};
  }

  /// Returns the largest workspace that is taken without first looking for a smaller one: 256 MiB,
  /// or twice the size of the tensors if that is more.
  Index modest_workspace() const {
    Index elements = 0;
    for (const auto& sizes : problem_.shapes) {
      elements += sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4];
    }
    return std::max(Index{256} << 20, 2 * elements * static_cast<Index>(size_of(problem_.dtype)));
  }

  /// Runs the candidate, and keeps it if it is the first or the fastest to succeed.
  void consider(ConvPlan candidate) {
    // A failed allocation empties the allocator's cache and waits for the GPU, so a size that has
    // failed is not asked for again.
    if (candidate.workspace_bytes >= unavailable_bytes_) return;
    const std::optional<Scratch> workspace = candidate.try_workspace(launcher_);
    if (!workspace) {
      unavailable_bytes_ = candidate.workspace_bytes;
      return;
    }
    ++attempts_;
    if (!has_run(candidate.try_run(handle_, data_, workspace->as()))) return;
    ++successes_;
    const float time =
        problem_.is_timed ? candidate.milliseconds(launcher_, handle_, data_, workspace->as()) : 0;
    if (!best_ || time < best_time_) {
      best_ = std::move(candidate);
      best_time_ = time;
    }
  }

  /// Returns whether a plan has run. Throws if the failure is one that another engine cannot avoid.
  bool has_run(cudnnStatus_t status) {
    if (is_unsupported(status)) return accepts(status);
    if (may_be_engine_specific(status) && ++failures_ < most_failures) {
      failure_ = "cudnnBackendExecute failed: " + explain(status);
      return false;
    }
    check(status, "cudnnBackendExecute");
    return true;
  }

  /// Returns whether a call has succeeded, and otherwise keeps cuDNN's reason for the error
  /// message.
  bool accepts(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return true;
    refusal_ = explain(status);
    return false;
  }

  const Launcher& launcher_;
  cudnnHandle_t handle_;
  ConvProblem problem_;
  ConvData data_;
  Index unavailable_bytes_;
  std::shared_ptr<ConvGraph> graph_ = std::make_shared<ConvGraph>(problem_);
  std::vector<ConvPlan> large_plans_;
  std::optional<EngineConfig> catch_all_;
  std::vector<EngineConfig> uncompiled_;
  std::optional<ConvPlan> best_;
  float best_time_ = 0;
  std::string refusal_ = "no engine is both deterministic and exact enough";
  std::string failure_;
  int attempts_ = 0;
  int successes_ = 0;
  int failures_ = 0;
};

}  // namespace lockstep::detail::cuda
