#pragma once

#include <concepts>
#include <functional>

#include "lockstep/backend/cuda/interop.hpp"
#include "lockstep/tensor/tensor.hpp"

struct __half;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming): it is CUDA's.

namespace lockstep {

/// The options of `from_blob`.
struct BlobOptions {
  /// The strides count elements. The default is row-major.
  Shape strides{};
  /// Is called with the pointer once no tensor, graph or queued work uses the memory. It runs on
  /// the thread that drops the last reference, and must not throw. It is not called if `from_blob`
  /// throws, or if the GPU hangs or fails. Without a deleter, the caller must keep the memory alive
  /// for as long as it is in use.
  std::function<void(void*)> deleter{};
  /// The `cudaStream_t` on which the memory was written, or null for the default stream. The
  /// library's stream waits for the work that is queued there so far, but the host does not wait.
  CUstream_st* stream = nullptr;
};

namespace detail {

Var from_blob(const char* operation, void* data, DType dtype, const Shape& shape, Device device,
              const BlobOptions& options);

}  // namespace detail

/// Makes a tensor that uses the caller's memory, without a copy. Each side sees the other's writes.
/// On a GPU, order any later writes with the library's work through `cuda::stream(device)`. Inside
/// a replica the result is local. See docs/cuda-project.md#your-own-memory.
template <Element T>
Tensor<T> from_blob(T* data, const Shape& shape, Device device = detail::default_device(),
                    const BlobOptions& options = {}) {
  return detail::typed<T>(
      detail::from_blob("from_blob", data, detail::dtype_of<T>, shape, device, options));
}

/// Takes a `void*`, such as one from `cudaMalloc`. The caller names the element type.
template <Element T, std::same_as<void> Untyped>
Tensor<T> from_blob(Untyped* data, const Shape& shape, Device device = detail::default_device(),
                    const BlobOptions& options = {}) {
  return from_blob(static_cast<T*>(data), shape, device, options);
}

/// Takes memory of CUDA's `__half`, which has the layout of `float16`.
template <std::same_as<float16> T = float16, std::same_as<__half> Half>
Tensor<T> from_blob(Half* data, const Shape& shape, Device device = detail::default_device(),
                    const BlobOptions& options = {}) {
  return from_blob(reinterpret_cast<T*>(data), shape, device, options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/from_blob-inl.hpp"
#endif
