#pragma once

#include "lockstep/backend/cpu/allocator.hpp"
#include "lockstep/backend/cpu/attention.hpp"
#include "lockstep/backend/cpu/attention_backward.hpp"
#include "lockstep/backend/cpu/axis_pool.hpp"
#include "lockstep/backend/cpu/sample_norm.hpp"
#include "lockstep/backend/cpu/sample_norm_backward.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/core/modes.hpp"

namespace lockstep::detail::cpu {

/// A CPU device's fused kernels.
class CpuFusedKernels final : public FusedKernels {
 public:
  explicit CpuFusedKernels(CachingAllocator& allocator) : allocator_(allocator) {}

  bool accepts_axis_pool() const override { return true; }
  void axis_means(const View& y, const View& x, AxisWindows windows) override {
    run<cpu::axis_means>(y, x, windows);
  }
  void axis_means_backward(const View& dx, const View& dy, AxisWindows windows) override {
    run<cpu::axis_means_backward>(dx, dy, windows);
  }
  void axis_winners(const View& winners, const View& x, AxisWindows windows) override {
    run<cpu::axis_winners>(winners, x, windows);
  }

  bool accepts_attention(const AttentionInputs& in) const override {
    return cpu::accepts_attention(in);
  }
  bool attention(const View& out, const View& statistics, const AttentionInputs& in) override {
    run<cpu::attention>(out, statistics, in);
    return true;
  }
  bool accepts_attention_backward(const AttentionGradients& /*wanted*/, const View& /*grad*/,
                                  const AttentionInputs& /*in*/) const override {
    return true;
  }
  bool attention_backward(const AttentionGradients& wanted, const View& grad, const View& out,
                          const View& statistics, const AttentionInputs& in) override {
    run<cpu::attention_backward>(wanted, grad, out, statistics, in);
    return true;
  }

  bool accepts_sample_norm(const SampleNorm& /*norm*/, DType /*dtype*/) const override {
    return true;
  }
  void sample_norm(const View& y, const View& statistics, const SampleNormInputs& in) override {
    run<&cpu::sample_norm>(y, statistics, in);
  }
  void sample_norm_backward(const SampleNormGradients& out, const View& grad,
                            const View& statistics, const SampleNormInputs& in) override {
    run<&cpu::sample_norm_backward>(out, grad, statistics, in);
  }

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
