#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "lockstep/core/aborts.hpp"

// The flags and counters through which one GPU's kernels signal to each other and to the host.
namespace lockstep::detail::cuda {

inline constexpr int max_tickets = 1024;

/// Lives in device memory, and is zero at the start.
struct Signals {
  /// Set by the first thread that finds a fault, and cleared when the host takes the fault to throw
  /// it. The optimizer's kernel does not read it: `ReadFaultBody` copies it to a skip flag.
  int has_fault;
  /// Whether an unreported abort had reached this GPU when a kernel last looked in the mailbox.
  /// Optimizer steps are skipped while it is set.
  int is_halted;
  /// Counters of the blocks that have finished, for `is_last_block`. Each kernel leaves them zero,
  /// and all run on the compute stream, so one set is enough.
  unsigned tickets[max_tickets];
};

/// Lives in pinned host memory that is mapped into the GPU, so the host can look for a fault
/// without a copy, and can tell kernels of an abort while the streams are stuck.
struct Mailbox {
  int has_fault;  ///< The kernel sets this last, after the three fields below and a fence.
  int operation;
  std::int64_t value;
  std::int64_t size;
  /// The host writes this before it releases the aborted collectives, so the kernels that are
  /// queued behind them see it.
  AbortNumber last_abort;
};

/// Lets a kernel find out whether a collective ahead of it was aborted, and so may have left wrong
/// data. The number in the mailbox never falls, so the answer holds however late the kernel runs.
struct AbortCheck {
  const volatile Mailbox* mailbox = nullptr;  ///< Null if the kernel depends on no collective.
  AbortNumber since = 0;

  __device__ bool is_aborted() const { return mailbox != nullptr && mailbox->last_abort > since; }
};

/// Lets a kernel report an index outside [0, size).
struct FaultSink {
  Signals* signals = nullptr;
  Mailbox* mailbox = nullptr;
  int operation = 0;

  /// Returns whether `value` is in range. If it is not, the first thread to claim the device's flag
  /// writes the details to the mailbox. Later faults are dropped until the host has taken that one.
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
