#pragma once

#include <cuda_runtime_api.h>

#include "machine.hpp"
#include "streams.hpp"

namespace lockstep::sim {

/// The calling thread's error, which lingers until `cudaGetLastError` takes it.
inline cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

/// The frame of a function of the CUDA runtime that needs no context.
template <class Body>
cudaError_t discovery_call(const char* function, const Body& body,
                           cudaError_t failure = cudaErrorUnknown) {
  const cudaError_t status =
      gpu_count() == 0 ? cudaErrorNoDevice : vendor_call(function, failure, body);
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error() = status;
  return status;
}

/// The frame of any other. On a thread that has no context, it starts device 0's. It needs the
/// context's lock, which a thread that loads a kernel may be holding.
template <class Body>
cudaError_t runtime_call(const char* function, const Body& body,
                         cudaError_t failure = cudaErrorUnknown) {
  const auto in_context = [&] {
    const int device = current_device();
    block_while([device] { return is_context_locked(device); });
    return body();
  };
  return discovery_call(function, in_context, failure);
}

}  // namespace lockstep::sim
