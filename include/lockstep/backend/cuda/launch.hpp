#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/scratch.hpp"
#include "lockstep/backend/cuda/wait.hpp"

// How our own kernels, in kernels/, are written and launched. A kernel is a *body*: a struct that
// holds the arguments and has a `__device__ void operator()() const`. Beside each body is a host
// function that takes a `Launcher` and some views, picks the element type, and launches it. Every
// block has `block_threads` threads. kernels/pack.hpp describes the parts that the bodies share.
namespace lockstep::detail::cuda {

using Index = std::int64_t;

inline constexpr int warp_lanes = 32;
inline constexpr int block_threads = 256;
/// The compiler must leave room for this many blocks on a multiprocessor, which limits a thread to
/// 64 registers.
inline constexpr int blocks_per_multiprocessor = 4;

/// The block's dynamic shared memory, whose size is an argument of `Launcher::launch`.
extern __shared__ unsigned char shared_memory[];

/// A body that needs more registers, because it keeps several values for each lane of a pack, sets
/// `is_register_bound`. It gets twice the registers, and half as many blocks run at once.
template <class Body>
inline constexpr int least_blocks = blocks_per_multiprocessor;
template <class Body>
  requires Body::is_register_bound
inline constexpr int least_blocks<Body> = blocks_per_multiprocessor / 2;

/// The library's only `__global__` function. It is a template, so it can be defined in a header. A
/// profiler tells the kernels apart by `Body`, which shows in the demangled name.
template <class Body>
__global__ void __launch_bounds__(block_threads, least_blocks<Body>)
    run_kernel(const __grid_constant__ Body body) {
  body();
}

LOCKSTEP_HOST_DEVICE constexpr Index ceil_div(Index count, Index unit) {
  return (count + unit - 1) / unit;
}

__device__ inline Index thread_in_grid() { return Index{blockIdx.x} * block_threads + threadIdx.x; }
__device__ inline Index threads_in_grid() { return Index{gridDim.x} * block_threads; }

/// Lives while one operation is queued on a GPU's compute stream. It makes that GPU current and
/// holds `Gpu::mutex`, so the kernels of two threads' operations are never interleaved.
class Launcher {
 public:
  Launcher(Gpu& gpu, DeviceAllocator& allocator)
      : gpu_(gpu), allocator_(allocator), guard_(gpu.context), lock_(gpu.mutex) {
    keep_pace();
  }

  Gpu& gpu() const { return gpu_; }
  DeviceAllocator& allocator() const { return allocator_; }
  cudaStream_t stream() const { return gpu_.compute.get(); }

  /// Allocates temporary device memory for `count` elements of T, or throws `OutOfMemory`.
  template <class T = std::byte>
  Scratch scratch(Index count) const {
    return {allocator_, static_cast<std::size_t>(count) * sizeof(T)};
  }

  /// Returns about how many blocks the GPU runs at once.
  Index resident_blocks() const { return Index{gpu_.multiprocessors} * blocks_per_multiprocessor; }

  /// Launches a body that covers `items` with a grid-stride loop. The grid is up to 16 waves of
  /// blocks, so that the last wave, which leaves the GPU partly idle, is a small share of the time.
  template <class Body>
  void for_each(Index items, const Body& body) const {
    launch(std::min(ceil_div(items, block_threads), 16 * resident_blocks()), 1, 0, body);
  }

  template <class Body>
  void launch(Index blocks_x, Index blocks_y, std::size_t shared_bytes, const Body& body) const {
    static_assert(sizeof(Body) <= 4096, "a kernel's arguments must fit in 4 KiB");
    if (blocks_x == 0 || blocks_y == 0) return;
    if (blocks_x > INT32_MAX) {
      fail<ShapeError>(gpu_.device(), ": an operation would need ", blocks_x,
                       " blocks, and a kernel has fewer than 2^31; work on smaller tensors");
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(blocks_x), static_cast<unsigned>(blocks_y));
    config.blockDim = dim3(block_threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream();
    check(cudaLaunchKernelEx(&config, run_kernel<Body>, body), "cudaLaunchKernelEx");
  }

 private:
  /// Keeps the host from running too far ahead of the GPU. The driver queues about a thousand
  /// launches and then blocks the caller, for ever if a collective is stuck. So every 64th
  /// operation records an event, and waits, with a deadline, for the one from 512 operations
  /// before.
  void keep_pace() {
    constexpr std::uint64_t interval = 64;
    if (++gpu_.operations % interval != 0) return;
    EventPtr& oldest = gpu_.pace_events[gpu_.operations / interval % gpu_.pace_events.size()];
    if (oldest != nullptr) wait_for(oldest);
    oldest = gpu_.compute.record();
  }

  Gpu& gpu_;
  DeviceAllocator& allocator_;
  DeviceGuard guard_;
  std::lock_guard<HangAwareMutex> lock_;
};

}  // namespace lockstep::detail::cuda
