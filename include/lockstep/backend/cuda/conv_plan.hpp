#pragma once

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/conv_graph.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/cuda/wait.hpp"

namespace lockstep::detail::cuda {

/// By `ConvTensor`.
using ConvData = std::array<void*, 4>;

struct ConvPlan {
  std::shared_ptr<const ConvGraph> graph;
  Descriptor configuration;
  Descriptor plan;
  Index workspace_bytes;

  cudnnStatus_t try_run(cudnnHandle_t handle, const ConvData& data, void* workspace) const {
    constexpr Index ids[] = {1, 2, 3, 4};
    const std::size_t count = graph->problem().has_bias() ? 4 : 3;
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids, count)
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, data.data(), count)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace);
    return cudnnBackendExecute(handle, plan.get(), pack.finalize());
  }
};

/// Goes through cuDNN's engines, best first, for one that keeps our promises and really runs.
/// Unless it is timed, the choice depends on the problem and the kind of GPU alone.
class PlanSearch {
 public:
  PlanSearch(const Launcher& launcher, cudnnHandle_t handle, const ConvProblem& problem,
             const ConvData& data)
      : launcher_(launcher), handle_(handle), problem_(problem), data_(data) {}

  /// The plan that is returned has been run on the data.
  std::optional<ConvPlan> run() {
    if (!accepts(graph_->try_finalize(handle_))) return std::nullopt;
    // Timing is a request for speed at any cost in start-up.
    search(CUDNN_HEUR_MODE_A, problem_.is_timed);
    // An engine of last resort would lose more than fusing gains.
    if (!best_ && !problem_.is_fused()) search(CUDNN_HEUR_MODE_FALLBACK, false);
    if (!best_ && !problem_.is_fused()) search(CUDNN_HEUR_MODE_A, true);
    if (!best_ && !problem_.is_fused()) search(CUDNN_HEUR_MODE_FALLBACK, true);
    if (best_ && problem_.is_timed) {
      const Scratch workspace = launcher_.scratch(best_->workspace_bytes);
      check(best_->try_run(handle_, data_, workspace.as()), "cudnnBackendExecute");
    }
    return std::move(best_);
  }

  const std::string& last_refusal() const { return failure_.empty() ? refusal_ : failure_; }

 private:
  static constexpr int most_timed = 10;
  static constexpr int timed_runs = 3;
  /// When this many engines fail to run, it is the GPU that has failed.
  static constexpr int most_failures = 8;

  bool accepts(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return true;
    refusal_ = explain(status);
    return false;
  }

  void search(cudnnBackendHeurMode_t mode, bool at_any_cost) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_->get())
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
    if (!accepts(heuristic.try_finalize())) return;
    int tried = 0;
    for (Descriptor& configuration :
         heuristic.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                              heuristic.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS))) {
      if (!is_suitable(configuration, at_any_cost)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration.get());
      // Only since 9.8 can a plan be made without a device.
      if (cudnnGetVersion() < 90800) plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_);
      if (!accepts(plan.try_finalize())) continue;
      const Index bytes = plan.read<Index>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0);
      if (!at_any_cost && bytes > modest_workspace()) continue;
      if (!consider({graph_, std::move(configuration), std::move(plan), bytes})) continue;
      if (!problem_.is_timed || ++tried == most_timed) return;
    }
  }

  Index modest_workspace() const {
    Index elements = 0;
    for (const auto& sizes : problem_.shapes) elements += sizes[0] * sizes[1] * sizes[2] * sizes[3];
    return std::max(Index{256} << 20, 2 * elements * static_cast<Index>(size_of(problem_.dtype)));
  }

  bool is_suitable(const Descriptor& configuration, bool at_any_cost) const {
    const std::vector<Descriptor> engines =
        configuration.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
    const Descriptor& engine = engines.at(0);
    bool uses_tensor_cores = false;
    for (const auto note : engine.read<cudnnBackendNumericalNote_t>(
             CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
      if (!is_tolerable(note)) return false;
      uses_tensor_cores |= note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    }
    // Fusing is not worth giving them up.
    const bool wants_tensor_cores = problem_.dtype == DType::bfloat16 || problem_.allow_tf32;
    if (problem_.is_fused() && wants_tensor_cores && !uses_tensor_cores) return false;
    const auto behaviour = engine.read<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                   CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    return at_any_cost || std::count(behaviour.begin(), behaviour.end(),
                                     CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
  }

  bool is_tolerable(cudnnBackendNumericalNote_t note) const {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return problem_.dtype != DType::float32 || problem_.allow_tf32;
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD: return false;
      default: return true;
    }
  }

  /// False if it does not run.
  bool consider(ConvPlan candidate) {
    const Index bytes = candidate.workspace_bytes;
    const Scratch workspace = problem_.is_timed && bytes > 0
                                  ? launcher_.try_scratch(static_cast<std::size_t>(bytes))
                                  : launcher_.scratch(bytes);
    if (bytes > 0 && workspace.as() == nullptr) return false;
    const cudnnStatus_t status = candidate.try_run(handle_, data_, workspace.as());
    if (is_unsupported(status)) return accepts(status);
    if (may_be_engines_fault(status) && ++failures_ < most_failures) {
      failure_ = "cudnnBackendExecute failed: " + explain(status);
      return false;
    }
    check(status, "cudnnBackendExecute");
    const float time = problem_.is_timed ? milliseconds_of(candidate, workspace.as()) : 0;
    if (!best_ || time < best_time_) {
      best_ = std::move(candidate);
      best_time_ = time;
    }
    return true;
  }

  float milliseconds_of(const ConvPlan& candidate, void* workspace) const {
    const auto record = [&] {
      OwnedEvent event;
      check(cudaEventCreateWithFlags(event.put(), cudaEventDefault), "cudaEventCreateWithFlags");
      check(cudaEventRecord(event.get(), launcher_.stream()), "cudaEventRecord");
      return event;
    };
    const OwnedEvent start = record();
    for (int i = 0; i < timed_runs; ++i) {
      check(candidate.try_run(handle_, data_, workspace), "cudnnBackendExecute");
    }
    const OwnedEvent end = record();
    wait_for(launcher_.gpu().compute.mark());
    float time = 0;
    check(cudaEventElapsedTime(&time, start.get(), end.get()), "cudaEventElapsedTime");
    return time;
  }

  const Launcher& launcher_;
  cudnnHandle_t handle_;
  ConvProblem problem_;
  ConvData data_;
  std::shared_ptr<ConvGraph> graph_ = std::make_shared<ConvGraph>(problem_);
  std::optional<ConvPlan> best_;
  float best_time_ = 0;
  std::string refusal_ = "no engine is both deterministic and exact enough";
  std::string failure_;
  int failures_ = 0;
};

}  // namespace lockstep::detail::cuda
