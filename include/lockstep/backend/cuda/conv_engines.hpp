#pragma once

#include <cudnn.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/conv_graph.hpp"

// An engine is one of cuDNN's implementations of an operation graph. This file reads an engine's
// properties, and decides whether they suit a problem.
namespace lockstep::detail::cuda {

/// An engine together with values for its tuning knobs.
struct EngineConfig {
  Descriptor engine;
  Descriptor configuration;

  /// Wraps a configuration that cuDNN's heuristics have returned.
  static EngineConfig of(Descriptor configuration) {
    std::vector<Descriptor> engines =
        configuration.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
    return {std::move(engines.at(0)), std::move(configuration)};
  }

  /// Returns the engine with this index and its default knobs, or nothing if it does not support
  /// the graph.
  static std::optional<EngineConfig> at(const ConvGraph& graph, Index index) {
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    engine.link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph.get())
        .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
    if (engine.try_finalize() != CUDNN_STATUS_SUCCESS) return std::nullopt;
    Descriptor configuration(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    configuration.link(CUDNN_ATTR_ENGINECFG_ENGINE, engine.get());
    if (configuration.try_finalize() != CUDNN_STATUS_SUCCESS) return std::nullopt;
    return EngineConfig{std::move(engine), std::move(configuration)};
  }

  /// Returns whether this is engine 0, which supports any convolution but is tuned for none.
  bool is_catch_all() const {
    return engine.read<Index>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1).at(0) == 0;
  }

  std::vector<cudnnBackendNumericalNote_t> numerical_notes() const {
    return engine.read<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                    CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  }

  bool uses_tensor_cores() const {
    const auto notes = numerical_notes();
    return std::count(notes.begin(), notes.end(), CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  }

  bool is_compiled_at_run_time() const {
    const auto notes = engine.read<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                               CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    return std::count(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  }
};

inline bool tolerates(const ConvProblem& problem, cudnnBackendNumericalNote_t note) {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
      return problem.dtype != DType::float32 || problem.allow_tf32;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return problem.allow_nondeterministic;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD: return false;
    default: return true;
  }
}

/// Whether an engine is as accurate and as deterministic as a problem demands.
inline bool suits(const EngineConfig& config, const ConvProblem& problem) {
  for (const auto note : config.numerical_notes()) {
    if (!tolerates(problem, note)) return false;
  }
  if (!problem.is_fused()) return true;
  // Fusing saves only one pass over the result, which does not pay for a slower convolution.
  const bool wants_tensor_cores = is_reduced_precision(problem.dtype) || problem.allow_tf32;
  return !config.is_catch_all() && (!wants_tensor_cores || config.uses_tensor_cores());
}

}  // namespace lockstep::detail::cuda
