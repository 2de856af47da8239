#pragma once

#include "lockstep/backend/cuda/allocator.hpp"
#include "lockstep/backend/cuda/kernels/sample_norm.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/fused_kernels.hpp"

namespace lockstep::detail::cuda {

/// One GPU's fused kernels. Like the others, they are queued on the compute stream.
class CudaFusedKernels final : public FusedKernels {
 public:
  CudaFusedKernels(Gpu& gpu, DeviceAllocator& allocator) : gpu_(gpu), allocator_(allocator) {}

  bool accepts_sample_norm(const SampleNorm& /*norm*/, DType /*dtype*/) const override {
    return true;
  }
  void sample_norm(const View& y, const View& statistics, const SampleNormInputs& in) override {
    cuda::sample_norm(launcher(), y, statistics, in);
  }
  void sample_norm_backward(const SampleNormGradients& out, const View& grad,
                            const View& statistics, const SampleNormInputs& in) override {
    cuda::sample_norm_backward(launcher(), out, grad, statistics, in);
  }

 private:
  Launcher launcher() { return {gpu_, allocator_}; }

  Gpu& gpu_;
  DeviceAllocator& allocator_;
};

}  // namespace lockstep::detail::cuda
