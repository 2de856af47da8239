#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "launch.hpp"

namespace lockstep::sim {

inline constexpr unsigned max_block_threads = 1024;
/// What a kernel may have without opting in to more.
inline constexpr std::size_t max_shared_bytes = std::size_t{48} * 1024;

/// Runs every thread of a launch. Blocks, warps and lanes go upwards or downwards, and a warp runs
/// as far ahead of the others as barriers allow. In half of all launches, the first thread to
/// make an atomic addition stalls there with its block until all other blocks have ended.
void run_grid(const Kernel& kernel, dim3 grid, dim3 block, std::size_t shared_bytes);

}  // namespace lockstep::sim
