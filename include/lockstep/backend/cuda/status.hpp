#pragma once

#include <cuda_runtime.h>

#include <string>

#include "lockstep/core/config.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail::cuda {

/// Clears a status that we have handled from the thread's last error, where the user's own
/// `cudaGetLastError` would find it. A different error is the user's, and stays.
inline void forget(cudaError_t status) {
  if (status != cudaSuccess && cudaPeekAtLastError() == status) {
    static_cast<void>(cudaGetLastError());
  }
}

/// Returns the advice that ends the error message for a status, if we have any.
inline const char* cure_for(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation: return "; free some of the GPU's memory, or use another GPU";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "; compile for this GPU, with -arch=native or CMAKE_CUDA_ARCHITECTURES=native";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
    case cudaErrorAssert:
      return "; an earlier kernel failed, and only a new process can use the GPU again; "
             "compute-sanitizer finds the kernel";
    default: return "";
  }
}

[[noreturn]] LOCKSTEP_COLD inline void fail_call(cudaError_t status, const char* call) {
  forget(status);
  const std::string message = concat(call, " failed: ", cudaGetErrorString(status), " (",
                                     cudaGetErrorName(status), ")", cure_for(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw DeviceError(message);
}

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) fail_call(status, call);
}

}  // namespace lockstep::detail::cuda
