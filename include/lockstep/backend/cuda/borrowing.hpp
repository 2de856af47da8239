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
  gpu.compute.wait(gpu.compute.record_on(writer != nullptr ? writer : cudaStreamLegacy));
}

/// Returns whether the queued work has ended. An abort ends it too, and stays for the next wait.
inline bool finish_work(Gpu& gpu) noexcept {
  if (is_exiting()) return true;  // Nobody will read what the work leaves.
  try {
    poll_until_reached(gpu.compute.record(), [] {});
    return true;
  } catch (...) {
    // A GPU that has failed or hung gives the next wait the same error.
    return false;
  }
}

}  // namespace lockstep::detail::cuda
