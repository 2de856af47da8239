#pragma once

#include "lockstep/backend/cuda/allocator.hpp"
#include "lockstep/backend/cuda/attention.hpp"
#include "lockstep/backend/cuda/kernels/relu_mask.hpp"
#include "lockstep/backend/cuda/kernels/sample_norm.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/fused_kernels.hpp"

namespace lockstep::detail::cuda {

/// One GPU's fused kernels. Like the others, they are queued on the compute stream.
class CudaFusedKernels final : public FusedKernels {
 public:
  CudaFusedKernels(Gpu& gpu, DeviceAllocator& allocator, HostTransfers& transfers)
      : gpu_(gpu), allocator_(allocator), attention_(gpu, allocator, transfers) {}

  bool accepts_attention(const AttentionInputs& in) const override {
    return attention_.accepts_forward(in);
  }
  bool attention(const View& out, const View& statistics, const AttentionInputs& in) override {
    return attention_.forward(out, statistics, in);
  }
  bool accepts_attention_backward(const AttentionGradients& wanted, const View& /*grad*/,
                                  const AttentionInputs& in) const override {
    return attention_.accepts_backward(wanted, in);
  }
  bool attention_backward(const AttentionGradients& wanted, const View& grad, const View& out,
                          const View& statistics, const AttentionInputs& in) override {
    return attention_.backward(wanted, grad, out, statistics, in);
  }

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
  bool accepts_sample_norm_addend(const SampleNorm& norm, DType dtype) const override {
    bool fits = false;
    with_floating(dtype, [&]<class T>() {
      fits = RowNormBackwardBody<T>::takes_addend && TeamRows<T>::fits(norm.layout);
    });
    return fits;
  }

  std::int64_t relu_mask_bytes(const View& x) const override { return ReluMask::bytes_for(x); }

 private:
  Launcher launcher() { return {gpu_, allocator_}; }

  Gpu& gpu_;
  DeviceAllocator& allocator_;
  CudnnAttention attention_;
};

}  // namespace lockstep::detail::cuda
