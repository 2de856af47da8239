#pragma once

#include <functional>
#include <lockstep/lockstep.hpp>

#ifdef LOCKSTEP_BENCH_PROFILER
#include <cuda_runtime_api.h>

// The runtime always has these two, but their header is in a package that some toolkits lack.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
#endif

namespace bench {

/// Runs `work` as the only part of the program that `ncu --profile-from-start off` records.
inline void profile(lockstep::Device device, [[maybe_unused]] const std::function<void()>& work) {
#ifdef LOCKSTEP_BENCH_PROFILER
  const auto check = [](cudaError_t status, const char* call) {
    if (status != cudaSuccess) lockstep::detail::fail(call, ": ", cudaGetErrorString(status));
  };
  if (device.is_cuda()) {
    // The two calls act on the current context.
    check(cudaSetDevice(device.index()), "cudaSetDevice");
    check(cudaProfilerStart(), "cudaProfilerStart");
    work();
    return check(cudaProfilerStop(), "cudaProfilerStop");
  }
#endif
  lockstep::detail::fail("profile: ", device, " is not a GPU; name one, such as cuda:0");
}

}  // namespace bench
