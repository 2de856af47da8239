#pragma once

#include <cudnn.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

#include "lockstep/backend/cuda/conv_engines.hpp"
#include "lockstep/backend/cuda/conv_graph.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/cuda/wait.hpp"

namespace lockstep::detail::cuda {

/// The device addresses of a convolution's tensors, indexed by `ConvTensor`.
using ConvData = std::array<void*, 4>;

/// An execution plan. It keeps alive the descriptors that it was made from.
struct ConvPlan {
  std::shared_ptr<const ConvGraph> graph;
  EngineConfig config;
  Descriptor plan;
  Index workspace_bytes;

  /// Allocates the plan's workspace, or returns nothing if there is no room.
  std::optional<Scratch> try_workspace(const Launcher& launcher) const {
    return Scratch::try_allocate(launcher.allocator(), static_cast<std::size_t>(workspace_bytes));
  }

  cudnnStatus_t try_run(cudnnHandle_t handle, const ConvData& data, void* workspace) const {
    constexpr Index ids[] = {1, 2, 3, 4};
    const std::size_t count = graph->problem().has_bias() ? 4 : 3;
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids, count)
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, data.data(), count)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace);
    return cudnnBackendExecute(handle, plan.get(), pack.finalize());
  }

  void run(cudnnHandle_t handle, const ConvData& data, void* workspace) const {
    check(try_run(handle, data, workspace), "cudnnBackendExecute");
  }

  /// Runs the plan three times, waits for the GPU, and returns the total time.
  float milliseconds(const Launcher& launcher, cudnnHandle_t handle, const ConvData& data,
                     void* workspace) const {
    constexpr int runs = 3;
    const OwnedEvent start = launcher.gpu().compute.record_timed();
    for (int i = 0; i < runs; ++i) run(handle, data, workspace);
    const OwnedEvent end = launcher.gpu().compute.record_timed();
    wait_for(launcher.gpu().compute.record());
    float time = 0;
    check(cudaEventElapsedTime(&time, start.get(), end.get()), "cudaEventElapsedTime");
    return time;
  }
};

}  // namespace lockstep::detail::cuda
