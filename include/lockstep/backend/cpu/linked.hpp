#pragma once

// Included by exactly one source file of a program that defines LOCKSTEP_LINKED_CPU.

#include "lockstep/backend/cpu/backend.hpp"

namespace lockstep::detail {

// NOLINTNEXTLINE(misc-definitions-in-headers)
LOCKSTEP_VISIBLE Backend& linked_cpu_backend() { return cpu::backend(); }

}  // namespace lockstep::detail
