#pragma once

#include "lockstep/backend/registry.hpp"

// `cudaStream_t` points to this. Naming it here keeps the toolkit out of the files that only link
// the back end.
struct CUstream_st;

namespace lockstep::cuda {

/// The `cudaStream_t` of all the library's work on a GPU. A kernel launched on it, with that GPU
/// current, is in order with that work, and may use tensors that are released before it runs. It is
/// not ordered against the default stream.
inline CUstream_st* stream(Device device) {
  if (!device.is_cuda()) {
    detail::fail<DeviceError>("cuda::stream: ", device, " is not a GPU, and has no stream");
  }
  return static_cast<CUstream_st*>(detail::queue_of(device).native_stream());
}

}  // namespace lockstep::cuda
