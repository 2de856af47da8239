#pragma once

#include <cuda_runtime.h>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"

namespace lockstep::detail::cuda {

/// Returns whether products and convolutions must run on float copies. GPUs before Ampere have no
/// bfloat16 instructions, and cuDNN has no engine for the type there. The native kernels also sum
/// in float and round once, so the accuracy is the same.
inline bool needs_widening(DType dtype, const Gpu& gpu) {
  if (dtype != DType::bfloat16) return false;
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu.index),
        "cudaDeviceGetAttribute");
  return major < 8;
}

/// A float copy, in scratch memory, of a reduced-precision view. For a view of any other type, or a
/// null one, there is no copy and `get` returns the original.
class Widened {
 public:
  /// The original's values are copied only if `is_input`.
  Widened(const Launcher& launcher, const View* original, bool is_input)
      : launcher_(launcher), original_(original) {
    if (original == nullptr || !is_reduced_precision(original->dtype)) return;
    // An element that a stride of 0 repeats is copied only once.
    View distinct = *original;
    for (int d = 0; d < distinct.dims(); ++d) {
      if (distinct.strides[d] == 0) distinct.shape[d] = 1;
    }
    memory_ = launcher.scratch<float>(distinct.numel());
    floats_ = View{memory_.as(), DType::float32, distinct.shape, dense_strides_like(distinct)};
    if (is_input) copy(launcher, floats_, distinct);
    expand_view(floats_, original->shape);
  }

  const View* get() const { return is_copy() ? &floats_ : original_; }
  const View& operator*() const { return *get(); }

  /// Rounds the float values and writes them to the original. Call it on an output.
  void store() const {
    if (is_copy()) copy(launcher_, *original_, floats_);
  }

 private:
  bool is_copy() const { return memory_.as() != nullptr; }

  const Launcher& launcher_;
  const View* original_;
  Scratch memory_;
  View floats_;
};

}  // namespace lockstep::detail::cuda
