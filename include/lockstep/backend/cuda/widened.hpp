#pragma once

#include <cuda_runtime.h>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"

namespace lockstep::detail::cuda {

/// Before Ampere there are no bfloat16 instructions, and cuDNN has no engine for the type. Products
/// and convolutions then run on float copies, which sum and round as the native ones do.
inline bool needs_widening(DType dtype, const Gpu& gpu) {
  if (dtype != DType::bfloat16) return false;
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu.index),
        "cudaDeviceGetAttribute");
  return major < 8;
}

/// Scratch memory in float that stands in for a view of bfloat16. A view of any other type, or an
/// absent one, stands for itself.
class Widened {
 public:
  /// Only an input is copied in.
  Widened(const Launcher& launcher, const View* original, bool is_input)
      : launcher_(launcher), original_(original) {
    if (original == nullptr || !is_reduced_precision(original->dtype)) return;
    // What is repeated by a stride of 0 is copied once.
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

  /// Rounds an output into the original.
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
