#pragma once

#include <atomic>
#include <cstdint>

#include "lockstep/core/config.hpp"

// A GPU's collective that fails or misses its deadline is aborted. The work queued behind it still
// runs, on wrong data, and the host may learn of that only much later. So whatever depends on such
// work remembers the number of an abort from before it was issued, and asks its `Queue` about later
// ones.
namespace lockstep::detail {

/// The process's aborts are numbered from 1.
using AbortNumber = std::uint32_t;

LOCKSTEP_VISIBLE inline std::atomic<AbortNumber>& abort_counter() {
  static constinit std::atomic<AbortNumber> count{0};
  return count;
}

inline AbortNumber latest_abort() { return abort_counter().load(); }

/// Set while this thread runs code that cannot pass an error on, such as a destructor's. An abort
/// that is thrown there stays unreported, for the next caller or the exit of the process.
LOCKSTEP_VISIBLE inline bool& drops_errors() {
  static thread_local constinit bool drops = false;
  return drops;
}

}  // namespace lockstep::detail
