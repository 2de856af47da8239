#pragma once

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/attention_graph.hpp"
#include "lockstep/backend/cuda/conv_engines.hpp"

namespace lockstep::detail::cuda {

/// The addresses of attention's tensors, indexed by `AttentionGraph::Id`.
using AttentionData = std::array<void*, AttentionGraph::id_count>;

/// An execution plan. It keeps alive the descriptors that it was made from.
struct AttentionPlan {
  std::unique_ptr<AttentionGraph> graph;
  EngineConfig config;
  Descriptor plan;
  Index workspace_bytes;

  /// Returns a plan for the best engine that has one. Otherwise `refusal` says why there is none.
  ///
  /// Trying an engine compiles a kernel, which takes about a second. Meanwhile the thread holds
  /// `Gpu::mutex`, and the watchdog counts the time as that of one CUDA call. So only a few engines
  /// are tried, and the watchdog does not take the delay for a hang.
  static std::optional<AttentionPlan> build(cudnnHandle_t handle, const AttentionProblem& problem,
                                            std::string& refusal) {
    constexpr std::size_t most_tries = 3;
    refusal = "no engine suits it";
    const auto accepts = [&](cudnnStatus_t status) {
      if (status != CUDNN_STATUS_SUCCESS) refusal = explain(status);
      return status == CUDNN_STATUS_SUCCESS;
    };
    auto graph = std::make_unique<AttentionGraph>(problem);
    if (!accepts(graph->try_finalize(handle))) return std::nullopt;
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph->get())
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_A);
    if (!accepts(heuristic.try_finalize())) return std::nullopt;
    for (Descriptor& configuration : heuristic.read_parts(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
             std::min(most_tries, heuristic.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS)))) {
      EngineConfig config = EngineConfig::of(std::move(configuration));
      const auto notes = config.numerical_notes();
      const bool repeats =
          std::count(notes.begin(), notes.end(), CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) == 0;
      if (!repeats && problem.pass != AttentionPass::atomic_backward) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.configuration.get());
      if (!accepts(plan.try_finalize())) continue;
      const Index bytes = plan.read<Index>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0);
      return AttentionPlan{std::move(graph), std::move(config), std::move(plan), bytes};
    }
    return std::nullopt;
  }

  /// Throws `OutOfMemory` if there is no room for the workspace.
  cudnnStatus_t try_run(const Launcher& launcher, cudnnHandle_t handle,
                        const AttentionData& data) const {
    const Scratch workspace = launcher.scratch(workspace_bytes);
    const std::vector<Index>& ids = graph->ids();
    std::vector<void*> pointers(ids.size());
    std::transform(ids.begin(), ids.end(), pointers.begin(), [&](Index id) { return data[id]; });
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids.data(), ids.size())
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers.data(), pointers.size())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace.as());
    return cudnnBackendExecute(handle, plan.get(), pack.finalize());
  }
};

}  // namespace lockstep::detail::cuda
