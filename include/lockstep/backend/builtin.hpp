#pragma once

// Registers the back ends with a program. The CMake targets compile each back end once, and define
// LOCKSTEP_LINKED_CPU and LOCKSTEP_LINKED_CUDA. Without those macros, every file that includes this
// header compiles the CPU back end, and under nvcc the CUDA back end too.

#include "lockstep/backend/registry.hpp"

#ifndef LOCKSTEP_LINKED_CPU
#include "lockstep/backend/cpu/backend.hpp"
#endif
#if defined(__CUDACC__) && !defined(LOCKSTEP_LINKED_CPU)
#include "lockstep/backend/cuda/backend.hpp"
#endif

namespace lockstep::detail {

LOCKSTEP_VISIBLE Backend& linked_cpu_backend();
LOCKSTEP_VISIBLE Backend& linked_cuda_backend();

// Runs once for each source file, and registers the back ends that the file was compiled with.
// Priority 200 puts it before all ordinary static initialisers, which may create tensors. The
// references to the linked back ends are also what makes the linker take them from a static
// library.
__attribute__((constructor(200))) static void register_builtin_backends() {
#ifdef LOCKSTEP_LINKED_CPU
  register_backend(DeviceKind::cpu, linked_cpu_backend);
#else
  register_backend(DeviceKind::cpu, cpu::backend);
#endif
#ifdef LOCKSTEP_LINKED_CUDA
  register_backend(DeviceKind::cuda, linked_cuda_backend);
#elif defined(__CUDACC__) && !defined(LOCKSTEP_LINKED_CPU)
  register_backend(DeviceKind::cuda, cuda::backend);
#endif
}

}  // namespace lockstep::detail
