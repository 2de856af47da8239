#pragma once

// Included by exactly one source file of a program that defines LOCKSTEP_LINKED_CUDA.

#include "lockstep/backend/cuda/backend.hpp"

namespace lockstep::detail {

// NOLINTNEXTLINE(misc-definitions-in-headers)
LOCKSTEP_VISIBLE Backend& linked_cuda_backend() { return cuda::backend(); }

}  // namespace lockstep::detail
