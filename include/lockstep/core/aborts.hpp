#pragma once

#include <atomic>
#include <cstdint>

#include "lockstep/core/config.hpp"

// When a collective on a GPU fails or misses its deadline, the library aborts it. The kernels that
// are queued behind the collective still run, on wrong data, and the host may learn of that only
// much later. So anything that depends on queued work notes `latest_abort()` before it issues the
// work. When it needs the result, it asks the device's `Queue` whether an abort with a greater
// number has reached the device.
namespace lockstep::detail {

/// Aborts are numbered from 1 within a process, so 0 means that there has been none.
using AbortNumber = std::uint32_t;

LOCKSTEP_VISIBLE inline std::atomic<AbortNumber>& abort_counter() {
  static constinit std::atomic<AbortNumber> count{0};
  return count;
}

inline AbortNumber latest_abort() { return abort_counter().load(); }

/// True while this thread runs code that catches errors and cannot pass them on, such as a
/// destructor. An abort whose error is thrown there does not count as reported, so the next caller,
/// or the exit of the process, still reports it.
LOCKSTEP_VISIBLE inline bool& drops_errors() {
  static thread_local constinit bool drops = false;
  return drops;
}

}  // namespace lockstep::detail
