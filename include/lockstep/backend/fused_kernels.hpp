#pragma once

#include <cstdint>
#include <span>

#include "lockstep/backend/attention.hpp"
#include "lockstep/backend/sample_norm.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// The positions [begin, end) along one dimension, which are never none, and the factor that turns
/// their sum into a mean.
struct AxisWindow {
  std::int64_t begin;
  std::int64_t end;
  double scale;
};
using AxisWindows = std::span<const AxisWindow>;

/// The kernels that a back end may provide for speed, and need not. Each does the work of several
/// general kernels, and follows the rules of `Kernels`.
///
/// An operation first asks the kernel's `accepts_` method, before it allocates or copies anything.
/// That method looks only at types, shapes, strides and addresses, and declines by default. The
/// operation then runs its composed form, which is made of other operations. A back end therefore
/// overrides a kernel and that method together, and may accept only the cases that it has tuned.
class FusedKernels {
 public:
  virtual ~FusedKernels() = default;

  /// Pooling along the middle dimension of row-major [outer, size, inner], into
  /// [outer, windows, inner]. The answer holds for all three kernels.
  virtual bool accepts_axis_pool() const { return false; }
  /// These two take float or double, and each is the other's adjoint.
  virtual void axis_means(const View& /*y*/, const View& /*x*/, AxisWindows /*windows*/) {
    fail_missing("axis_means");
  }
  virtual void axis_means_backward(const View& /*dx*/, const View& /*dy*/,
                                   AxisWindows /*windows*/) {
    fail_missing("axis_means_backward");
  }
  /// Writes the int64_t position of each window's last NaN, or else of its first maximum.
  virtual void axis_winners(const View& /*winners*/, const View& /*x*/, AxisWindows /*windows*/) {
    fail_missing("axis_winners");
  }

  /// Where attention's kernels decline, `TiledAttention` runs. It takes the same arguments. The
  /// kernels may also decline late, by returning false, since cuDNN's plans are known only then.
  virtual bool accepts_attention(const AttentionInputs& /*in*/) const { return false; }
  /// `out` is dense [..., H, S, E], with its last dimension innermost. `statistics` is row-major
  /// [2, heads, S] of Wide<T>. It has room for each row's log-sum-exp as two terms, since a great
  /// maximum would round the logarithm away. Only `attention_backward` reads it.
  virtual bool attention(const View& /*out*/, const View& /*statistics*/,
                         const AttentionInputs& /*in*/) {
    fail_missing("attention");
  }

  /// Is asked only after a fused forward, and never under `create_graph`. `grad` is the gradient of
  /// `out`, with any strides. The tiled form needs the memory of `wanted` too, so it exists
  /// already.
  virtual bool accepts_attention_backward(const AttentionGradients& /*wanted*/,
                                          const View& /*grad*/,
                                          const AttentionInputs& /*in*/) const {
    return false;
  }
  virtual bool attention_backward(const AttentionGradients& /*wanted*/, const View& /*grad*/,
                                  const View& /*out*/, const View& /*statistics*/,
                                  const AttentionInputs& /*in*/) {
    fail_missing("attention_backward");
  }

  /// Layer norm, RMS norm and group norm. The answer holds for both passes.
  virtual bool accepts_sample_norm(const SampleNorm& /*norm*/, DType /*dtype*/) const {
    return false;
  }
  /// `y` is like `in.x`. `statistics` is row-major [samples, groups, statistics_per_group] of
  /// Wide<T>.
  virtual void sample_norm(const View& /*y*/, const View& /*statistics*/,
                           const SampleNormInputs& /*in*/) {
    fail_missing("sample_norm");
  }
  /// `grad` is the gradient of `y`, and is laid out like it. `in.weight` may be null if `out.dx`
  /// is.
  virtual void sample_norm_backward(const SampleNormGradients& /*out*/, const View& /*grad*/,
                                    const View& /*statistics*/, const SampleNormInputs& /*in*/) {
    fail_missing("sample_norm_backward");
  }
  virtual bool accepts_sample_norm_addend(const SampleNorm& /*norm*/, DType /*dtype*/) const {
    return false;
  }

  /// Returns the bytes of `NormForward::relu_mask` for the matrix `x`, or 0 if batch norm's kernels
  /// take no mask.
  virtual std::int64_t relu_mask_bytes(const View& /*x*/) const { return 0; }

 private:
  [[noreturn]] static void fail_missing(const char* kernel) {
    fail(kernel, ": the back end accepted this fused kernel, but does not implement it");
  }
};

}  // namespace lockstep::detail
