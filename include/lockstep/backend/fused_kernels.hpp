#pragma once

#include "lockstep/backend/attention.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// The inputs of a layer norm. All views have one real type T, and any strides.
struct LayerNormInputs {
  const View* x = nullptr;
  int normalized_dims = 0;       ///< How many of the last dimensions of `x` form one sample.
  const View* weight = nullptr;  ///< Has the shape of one sample. Null if there is no weight.
  const View* bias = nullptr;    ///< Like `weight`. Always null in backward.
  double eps = 0;
};

/// The kernels that a back end may provide for speed, and need not. Each does the work of several
/// general kernels, and follows the rules of `Kernels`.
///
/// An operation first asks the kernel's `accepts_` method, before it allocates or copies anything.
/// That method looks only at types, shapes, strides and addresses, and declines by default. The
/// operation then runs its composed form, which is made of other operations. A back end therefore
/// overrides the two methods of a kernel together, and may accept only the cases that it has tuned.
class FusedKernels {
 public:
  virtual ~FusedKernels() = default;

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

  virtual bool accepts_layer_norm(const LayerNormInputs& /*in*/) const { return false; }
  /// `y` is dense, with its dimensions in the memory order of `x`. `statistics` is row-major
  /// [2, samples] of Wide<T>, and gets each sample's mean and then its 1 / sqrt(variance + eps).
  virtual void layer_norm(const View& /*y*/, const View& /*statistics*/,
                          const LayerNormInputs& /*in*/) {
    fail_missing("layer_norm");
  }

  /// Is asked only after a fused forward, and never under `create_graph`. `grad` is the gradient of
  /// `y`, with any strides. `in.weight` is null if the gradient of `x` cannot be wanted.
  virtual bool accepts_layer_norm_backward(const View& /*grad*/,
                                           const LayerNormInputs& /*in*/) const {
    return false;
  }
  /// `dx` is laid out like `y`. `dweight` and `dbias` are row-major and of Wide<T>, and get zeros
  /// if there are no samples. Each of the three is null if that gradient is not wanted.
  virtual void layer_norm_backward(const View* /*dx*/, const View* /*dweight*/,
                                   const View* /*dbias*/, const View& /*grad*/,
                                   const View& /*statistics*/, const LayerNormInputs& /*in*/) {
    fail_missing("layer_norm_backward");
  }

 private:
  [[noreturn]] static void fail_missing(const char* kernel) {
    fail(kernel, ": the back end accepted this fused kernel, but does not implement it");
  }
};

}  // namespace lockstep::detail
