#pragma once

#include <cstddef>
#include <ostream>

#include "lockstep/backend/registry.hpp"

namespace lockstep {

/// Returns the present counts of a device's caching allocator.
inline MemoryStats memory_stats(Device device) { return detail::queue_of(device).memory_stats(); }

/// Returns what holds a device's memory in this process: weights, gradients, optimizer state,
/// activations and the rest. Any thread may call it at any time, and it does not wait for the
/// device.
///
///     std::cout << memory_summary("cuda:0") << '\n';
template <class = void>  // A user's own function of this name is then preferred.
MemorySummary memory_summary(Device device) {
  return detail::queue_of(device).memory_summary();
}

/// Prints a line of totals and a line for each figure, in units such as MiB, with no final newline.
std::ostream& operator<<(std::ostream& out, const MemorySummary& summary);

/// Makes the device's `peak_allocated_bytes` start again from what is allocated now.
inline void reset_peak_memory_stats(Device device) { detail::queue_of(device).reset_peak_memory(); }

/// Limits the memory that the library reserves on a device. An allocation that would exceed the
/// limit throws `OutOfMemory`. A CPU device takes at most the machine's physical memory.
inline void set_memory_limit(Device device, std::size_t bytes) {
  detail::queue_of(device).set_memory_limit(bytes);
}

/// Returns the cached blocks of every device in use to the system. Live tensors are not affected.
inline void empty_cache() {
  for (const DeviceKind kind : {DeviceKind::cpu, DeviceKind::cuda}) {
    if (detail::Backend* backend = detail::find_backend(kind)) backend->empty_cache();
  }
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/backend/memory-inl.hpp"
#endif
