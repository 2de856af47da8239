#pragma once

#include <cuda_runtime.h>

#include "lockstep/backend/cuda/wait.hpp"

// Support for `from_blob`, with which the library works on device memory that the user owns.
namespace lockstep::detail::cuda {

/// Throws if `data` is host memory or another GPU's. A kernel that touched it could cause an
/// illegal access, after which the process cannot use the GPU again.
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

/// Checks `data`, and makes the compute stream wait for the work that is queued on `writer` now.
inline void borrow(Gpu& gpu, const void* data, cudaStream_t writer) {
  const DeviceGuard guard(gpu.compute.context());
  refuse_unreachable(gpu, data);
  if (writer == gpu.compute.get()) return;
  // The legacy default stream is named, because a null stream means the per-thread one in a file
  // that is compiled with `--default-stream per-thread`.
  gpu.compute.wait(gpu.compute.record_on(writer != nullptr ? writer : cudaStreamLegacy));
}

/// Waits for the compute stream, and returns whether its work has ended. An abort ends the work
/// too, but is not thrown here: the next wait reports it.
inline bool finish_work(Gpu& gpu) noexcept {
  if (is_exiting()) return true;  // Nobody will read what the work leaves.
  try {
    poll_until_complete(gpu.compute.record(), [] {});
    return true;
  } catch (...) {
    // A GPU that has failed or hung gives the next wait the same error.
    return false;
  }
}

}  // namespace lockstep::detail::cuda
