#pragma once

#include <cuda_runtime.h>

#include "lockstep/backend/cuda/wait.hpp"

// Memory that the program owns and the library works on.
namespace lockstep::detail::cuda {

/// A kernel that touched such memory would end the GPU's use for the whole process.
inline void refuse_unreachable(const Gpu& gpu, const void* data) {
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, data), "cudaPointerGetAttributes");
  if (memory.type == cudaMemoryTypeDevice && memory.device != gpu.compute.device()) {
    fail<DeviceError>("from_blob: the memory is on cuda:", memory.device, ", not on ", gpu.device(),
                      "; name the device that it was allocated on");
  }
  if (memory.type == cudaMemoryTypeUnregistered || memory.type == cudaMemoryTypeHost) {
    fail<DeviceError>("from_blob: the memory is the host's, not that of ", gpu.device(),
                      "; wrap it on the CPU, and copy it with to(device)");
  }
}

inline void borrow(Gpu& gpu, const void* data, cudaStream_t writer) {
  const DeviceGuard guard(gpu.compute.context());
  refuse_unreachable(gpu, data);
  if (writer == gpu.compute.get()) return;
  // By name, since the meaning of null depends on how this file was compiled.
  gpu.compute.follow(gpu.compute.mark_end_of(writer != nullptr ? writer : cudaStreamLegacy));
}

inline void finish_work(Gpu& gpu) noexcept {
  if (is_exiting()) return;  // Nobody will read what the work leaves.
  try {
    wait_for(gpu.compute.mark());
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next wait finds the failure again.
  }
}

}  // namespace lockstep::detail::cuda
