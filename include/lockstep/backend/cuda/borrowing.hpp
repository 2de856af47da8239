#pragma once

#include <cuda_runtime.h>

#include "lockstep/backend/cuda/wait.hpp"

// Support for `from_blob` and DLPack, with which the library and the user's own streams work on the
// same device memory.
namespace lockstep::detail::cuda {

/// Throws if `data` is host memory or another GPU's. A kernel that touched it could cause an
/// illegal access, after which the process cannot use the GPU again.
inline void refuse_unreachable(const char* operation, const Gpu& gpu, const void* data) {
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, data), "cudaPointerGetAttributes");
  if (memory.type == cudaMemoryTypeDevice && memory.device != gpu.compute.device()) {
    fail<DeviceError>(operation, ": the memory is on cuda:", memory.device, ", not on ",
                      gpu.device(), "; name the device that it was allocated on");
  }
  if (memory.type == cudaMemoryTypeUnregistered || memory.type == cudaMemoryTypeHost) {
    fail<DeviceError>(operation, ": the memory is the host's, not that of ", gpu.device(),
                      "; wrap it on the CPU, and copy it with to(device)");
  }
}

/// Names the legacy default stream for a null one, which would mean the per-thread stream in a file
/// that is compiled with `--default-stream per-thread`.
inline cudaStream_t or_legacy(cudaStream_t stream) {
  return stream != nullptr ? stream : cudaStreamLegacy;
}

/// Records an event on a stream of the user's. CUDA refuses that if the stream is another GPU's.
inline EventPtr record_on_users_stream(const char* operation, Gpu& gpu, cudaStream_t stream) try {
  return gpu.compute.record_on(or_legacy(stream));
} catch (const DeviceError& error) {
  fail<DeviceError>(operation, ": cannot use the stream; it must be one of ", gpu.device(),
                    ", which holds the memory, and still exist. ", error.what());
}

/// Checks `data`, and makes the compute stream wait for the work that is queued on `writer` now.
inline void borrow(const char* operation, Gpu& gpu, const void* data, cudaStream_t writer) {
  const DeviceGuard guard(gpu.compute.context());
  refuse_unreachable(operation, gpu, data);
  if (writer != gpu.compute.get()) {
    gpu.compute.wait(record_on_users_stream(operation, gpu, writer));
  }
}

/// Makes `reader` wait for the work that is queued on the compute stream now.
inline void lend(Gpu& gpu, cudaStream_t reader) {
  if (reader == gpu.compute.get()) return;
  const DeviceGuard guard(gpu.compute.context());
  // This event is recorded only to check that `reader` is a stream of this GPU. The DLPack deleter
  // will record one on it too, but cannot report an error.
  record_on_users_stream("to_dlpack", gpu, reader);
  const EventPtr written = gpu.compute.record();
  check(cudaStreamWaitEvent(or_legacy(reader), written->event(), 0), "cudaStreamWaitEvent");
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
