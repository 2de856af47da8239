#pragma once

#include "lockstep/backend/registry.hpp"

// `cudaStream_t` is a pointer to this type. Declaring it here lets a file that only links the back
// end compile without the CUDA toolkit.
struct CUstream_st;

namespace lockstep::cuda {

/// Returns the `cudaStream_t` on which the library orders all its work on a GPU. A kernel that you
/// launch on it, with that GPU current, runs in order with that work, and may use tensors that are
/// released before it runs. The stream does not synchronize with the default stream. See
/// docs/cuda-project.md#streams.
inline CUstream_st* stream(Device device) {
  if (!device.is_cuda()) {
    detail::fail<DeviceError>("cuda::stream: ", device, " is not a GPU, and has no stream");
  }
  return static_cast<CUstream_st*>(detail::queue_of(device).native_stream());
}

}  // namespace lockstep::cuda
