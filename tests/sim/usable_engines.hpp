#pragma once

#include <cudnn.h>

#include <cstdint>
#include <set>

#include "lockstep/backend/cuda/cudnn.hpp"

// Asks cuDNN itself which engines could have run a graph. The back end's search has no part in it.
namespace lockstep::test {

class UsableEngines {
 public:
  UsableEngines(cudnnBackendDescriptor_t graph, bool allows_tensor_cores) {
    if (!allows_tensor_cores) forbidden_.insert(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) add_ranked(graph, mode);
    std::int64_t count = 0;
    cudnnBackendGetAttribute(graph, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64,
                             1, nullptr, &count);
    for (std::int64_t index = 0; index < count; ++index) add_named(graph, index);
  }

  /// Of those that are repeatable and exact, and for which a plan can be made.
  const std::set<std::int64_t>& indices() const { return indices_; }

 private:
  using Descriptor = detail::cuda::Descriptor;

  void add_ranked(cudnnBackendDescriptor_t graph, cudnnBackendHeurMode_t mode) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
        .finalize();
    for (const Descriptor& configuration :
         heuristic.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                              heuristic.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS))) {
      add(configuration);
    }
  }

  void add_named(cudnnBackendDescriptor_t graph, std::int64_t index) {
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    engine.link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
    if (engine.try_finalize() != CUDNN_STATUS_SUCCESS) return;
    Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    configuration.link(CUDNN_ATTR_ENGINECFG_ENGINE, engine.get());
    if (configuration.try_finalize() == CUDNN_STATUS_SUCCESS) add(configuration);
  }

  void add(const Descriptor& configuration) {
    const auto engine =
        configuration.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
    for (const auto note : engine.at(0).read<cudnnBackendNumericalNote_t>(
             CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
      if (forbidden_.contains(note)) return;
    }
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration.get());
    if (plan.try_finalize() != CUDNN_STATUS_SUCCESS) return;
    indices_.insert(engine[0].read<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1).at(0));
  }

  std::set<cudnnBackendNumericalNote_t> forbidden_{
      CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
      CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
      CUDNN_NUMERICAL_NOTE_WINOGRAD};
  std::set<std::int64_t> indices_;
};

}  // namespace lockstep::test
