#pragma once

// NVTX marks ranges for NVIDIA's profilers. It is header-only, and costs one test of a pointer
// unless a profiler is attached. A toolkit that was installed in parts may lack it, and the ranges
// then do nothing.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace lockstep::detail::cuda {
inline void push_nvtx_range(const char* name) { nvtxRangePushA(name); }
inline void pop_nvtx_range() { nvtxRangePop(); }
}  // namespace lockstep::detail::cuda
#else
namespace lockstep::detail::cuda {
inline void push_nvtx_range(const char* /*name*/) {}
inline void pop_nvtx_range() {}
}  // namespace lockstep::detail::cuda
#endif
