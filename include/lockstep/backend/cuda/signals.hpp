#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "lockstep/core/aborts.hpp"

// The words through which one GPU's kernels talk to each other and to the host.
namespace lockstep::detail::cuda {

inline constexpr int max_tickets = 1024;

/// In device memory, and zero at the start.
struct Signals {
  int has_fault;  ///< Taken by the first kernel to find one, until the host has thrown it.
  int is_halted;  ///< Whether an abort had voided the work, when the compute stream last asked.
  /// Count the blocks of a kernel that have finished. Each kernel leaves them zero.
  unsigned tickets[max_tickets];
};

/// In host memory that the GPU can reach, so that looking for a fault costs a wait nothing.
struct Mailbox {
  int has_fault;  ///< Written after the three below.
  int operation;
  std::int64_t value;
  std::int64_t size;
  AbortNumber last_abort;  ///< From the host, before it releases the aborted collectives.
};

/// A kernel's way to learn that a collective ahead of it may have ended without its result. The
/// number in the mailbox never falls, so the answer holds however late the kernel runs.
struct AbortCheck {
  const volatile Mailbox* mailbox = nullptr;  ///< Null if there is no such collective.
  AbortNumber since = 0;

  __device__ bool is_aborted() const { return mailbox != nullptr && mailbox->last_abort > since; }
};

/// A kernel's way to report an index outside [0, size).
struct FaultSink {
  Signals* signals = nullptr;
  Mailbox* mailbox = nullptr;
  int operation = 0;

  __device__ bool accepts(std::int64_t value, std::int64_t size) const {
    if (value >= 0 && value < size) return true;
    if (atomicCAS(&signals->has_fault, 0, 1) == 0) {
      volatile Mailbox* host = mailbox;
      host->operation = operation;
      host->value = value;
      host->size = size;
      __threadfence_system();
      host->has_fault = 1;
    }
    return false;
  }
};

}  // namespace lockstep::detail::cuda
