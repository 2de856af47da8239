#pragma once

#include <concepts>
#include <functional>

#include "lockstep/backend/cuda/interop.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

struct BlobOptions {
  /// In elements; by default row-major.
  Shape strides{};
  /// Gets the pointer once no tensor, graph or queued work uses the memory, on whichever thread
  /// lets go last. It must not throw, and is not called if `from_blob` throws, or if the GPU
  /// hangs or fails. Without one, keep the memory until then yourself.
  std::function<void(void*)> deleter{};
  /// The `cudaStream_t` whose work so far writes the memory; by default the default stream. The
  /// library's work waits for that, and the host does not.
  CUstream_st* stream = nullptr;
};

namespace detail {

Var from_blob(void* data, DType dtype, const Shape& shape, Device device,
              const BlobOptions& options);

}  // namespace detail

/// A tensor over memory that the caller owns, with no copy. Writes on either side show on the
/// other; on a GPU, order later ones through `cuda::stream(device)`.
template <Element T>
Tensor<T> from_blob(T* data, const Shape& shape, Device device = detail::default_device(),
                    const BlobOptions& options = {}) {
  return detail::typed<T>(detail::from_blob(data, detail::dtype_of<T>, shape, device, options));
}

/// For an untyped pointer, as `cudaMalloc` gives, with the element type named.
template <Element T, std::same_as<void> Untyped>
Tensor<T> from_blob(Untyped* data, const Shape& shape, Device device = detail::default_device(),
                    const BlobOptions& options = {}) {
  return from_blob(static_cast<T*>(data), shape, device, options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/from_blob-inl.hpp"
#endif
