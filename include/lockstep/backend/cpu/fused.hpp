#pragma once

#include "lockstep/backend/cpu/allocator.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/core/modes.hpp"

namespace lockstep::detail::cpu {

/// A CPU device's fused kernels.
class CpuFusedKernels final : public FusedKernels {
 public:
  explicit CpuFusedKernels(CachingAllocator& allocator) : allocator_(allocator) {}

 private:
  /// Runs a kernel, with this device's allocator as the source of its `Scratch` memory.
  template <auto Kernel, class... Arguments>
  void run(const Arguments&... arguments) {
    const Scoped source(scratch_source(), &allocator_);
    Kernel(arguments...);
  }

  CachingAllocator& allocator_;
};

}  // namespace lockstep::detail::cpu
