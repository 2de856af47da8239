#pragma once

// Exactly one source file must include this header in a program that defines LOCKSTEP_LINKED_CPU.
// That file then holds the compiled CPU back end.

#include "lockstep/backend/cpu/backend.hpp"

namespace lockstep::detail {

// NOLINTNEXTLINE(misc-definitions-in-headers)
LOCKSTEP_VISIBLE Backend& linked_cpu_backend() { return cpu::backend(); }

}  // namespace lockstep::detail
