#pragma once

// Stands in for the toolkit's header of this name, so that a host compiler accepts kernels as they
// are written for nvcc. The declarations of the runtime's functions are the toolkit's own.

#include <cuda_runtime_api.h>
#include <math.h>
#include <vector_functions.h>

#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>
#include <utility>

#include "../simulator/launch.hpp"

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

// One simulated thread runs at a time in the whole process, so these need not be thread-local.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;
inline constexpr int warpSize = 32;

inline void __syncthreads(std::source_location site = std::source_location::current()) {
  lockstep::sim::block_barrier(site.line());
}

// Blocks take turns only at an atomic operation, so one variable serves them all.
inline int __syncthreads_and(int vote,
                             std::source_location site = std::source_location::current()) {
  static bool are_all_true = true;
  __syncthreads(site);
  are_all_true = true;
  __syncthreads(site);
  if (vote == 0) are_all_true = false;
  __syncthreads(site);
  return are_all_true ? 1 : 0;
}

inline void __syncwarp(unsigned mask = ~0U,
                       std::source_location site = std::source_location::current()) {
  lockstep::sim::warp_barrier(mask, 0, site.line());
}

namespace lockstep::sim {

template <class T>
T shuffle(unsigned mask, T value, int source_lane, std::source_location site) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "nvcc shuffles built-in numbers only");
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, warp_barrier(mask, bits, site.line()) + source_lane, sizeof value);
  return value;
}

}  // namespace lockstep::sim

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize,
              std::source_location site = std::source_location::current()) {
  const int first = lockstep::sim::lane() / width * width;
  return lockstep::sim::shuffle(mask, value, first + (source & (width - 1)), site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize,
                   std::source_location site = std::source_location::current()) {
  const int lane = lockstep::sim::lane();
  const int source = lane + static_cast<int>(delta);
  return lockstep::sim::shuffle(mask, value, source / width == lane / width ? source : lane, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize,
                  std::source_location site = std::source_location::current()) {
  const int lane = lockstep::sim::lane();
  const int source = lane ^ bits;
  return lockstep::sim::shuffle(mask, value, source / width <= lane / width ? source : lane, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote,
                              std::source_location site = std::source_location::current()) {
  const std::uint64_t* votes = lockstep::sim::warp_barrier(mask, vote != 0, site.line());
  unsigned ballot = 0;
  for (int lane = 0; lane < warpSize; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}

// Threads switch only where they call the simulator, so plain code is atomic.
template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  const T before = std::exchange(*address, *address + value);
  lockstep::sim::after_atomic();
  return before;
}

template <class T>
void __stwb(T* address, T value) {
  struct __attribute__((may_alias)) Any {
    T value;
  };
  reinterpret_cast<Any*>(address)->value = value;
}

inline void __threadfence() {}
inline void __threadfence_system() {}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (std::uint64_t{a} * b) >> 32U; }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "a kernel's arguments reach the device as bytes");
  return lockstep::sim::launch(*config, kernel, static_cast<Parameters>(arguments)...);
}
