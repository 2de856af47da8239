#pragma once

// Brings the back ends into a program. The CMake targets compile each once and define
// LOCKSTEP_LINKED_CPU and LOCKSTEP_LINKED_CUDA; otherwise they are compiled here.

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

// Every source file registers what it knows of, ahead of all ordinary initialisers. Naming the
// linked back ends here is also what pulls them out of a static library.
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
