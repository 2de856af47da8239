#pragma once

#include "lockstep/backend/cuda/allocator.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/fused_kernels.hpp"

namespace lockstep::detail::cuda {

/// One GPU's fused kernels. Like the others, they are queued on the compute stream.
class CudaFusedKernels final : public FusedKernels {
 public:
  CudaFusedKernels(Gpu& gpu, DeviceAllocator& allocator) : gpu_(gpu), allocator_(allocator) {}

 private:
  Launcher launcher() { return {gpu_, allocator_}; }

  Gpu& gpu_;
  DeviceAllocator& allocator_;
};

}  // namespace lockstep::detail::cuda
