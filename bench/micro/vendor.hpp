#pragma once

#include <cstring>

#ifdef LOCKSTEP_HAS_CBLAS
#include <cblas.h>
#endif

#include "micro/compare.hpp"

#ifdef LOCKSTEP_LINKED_CUDA
#include "micro/vendor_cuda.hpp"
#endif

// The yardsticks: the same work by the bare library of the arrays' device; empty if there is none.
namespace bench {

inline Action vendor_copy(const Array& to, const Array& from) {
#ifdef LOCKSTEP_LINKED_CUDA
  if (to.device().is_cuda()) return cuda_copy(to, from);
#endif
  return [=] { std::memcpy(to.data, from.data, extent_bytes(to)); };
}

/// `y` is [1, M, N], `x` [1, M, K] and `weight` [1, N, K].
inline Action vendor_linear([[maybe_unused]] const Array& y, [[maybe_unused]] const Array& x,
                            [[maybe_unused]] const Array& weight) {
#ifdef LOCKSTEP_LINKED_CUDA
  if (y.device().is_cuda()) return cublas_linear(y, x, weight);
#endif
#ifdef LOCKSTEP_HAS_CBLAS
  return [=, m = int(y.shape[1]), n = int(y.shape[2]), k = int(x.shape[2])] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, x.as<float>(), k,
                weight.as<float>(), k, 0, y.as<float>(), n);
  };
#else
  return {};
#endif
}

#ifndef LOCKSTEP_LINKED_CUDA
inline Action vendor_convolution(ConvPass, const Array&, const Array&, const Array&,
                                 const ConvGeometry&) {
  return {};
}
#endif

}  // namespace bench
