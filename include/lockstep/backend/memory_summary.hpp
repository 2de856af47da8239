#pragma once

#include <cstddef>

#include "lockstep/core/device.hpp"

namespace lockstep {

/// What holds one device's memory, in bytes, as `memory_summary` returns it. The first five figures
/// add up to `allocated_bytes`, and with scratch and the cache to `reserved_bytes`. Memory that
/// several tensors share counts once.
struct MemorySummary {
  Device device{};                        ///< The device that the figures are of.
  std::size_t weight_bytes = 0;           ///< Parameters and buffers, and averages of them.
  std::size_t gradient_bytes = 0;         ///< A wrapper keeps this memory between steps.
  std::size_t optimizer_state_bytes = 0;  ///< Moments, step counts and master weights.
  std::size_t activation_bytes = 0;       ///< What live graphs have saved for backward.
  std::size_t other_bytes = 0;            ///< All other tensors, such as data and kept results.
  std::size_t scratch_bytes = 0;          ///< Kernels' workspaces, and buffers for uploads.
  std::size_t cached_bytes = 0;           ///< Free blocks, and the padding of those in use.
  std::size_t allocated_bytes = 0;        ///< In live tensors, as in `MemoryStats`.
  std::size_t reserved_bytes = 0;         ///< Taken from the system, as in `MemoryStats`.
  std::size_t peak_allocated_bytes = 0;   ///< Since the start, or `reset_peak_memory_stats`.
};

}  // namespace lockstep
