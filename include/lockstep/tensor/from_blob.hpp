#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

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

inline View checked_blob(void* data, DType dtype, const Shape& shape, const Shape& strides) {
  const std::int64_t count = checked_numel("from_blob", shape);
  const View view{data, dtype, shape, strides.empty() ? row_major_strides(shape) : strides};
  bool is_sound = view.strides.dims() == shape.dims();
  double extent = 0;
  for (int d = 0; is_sound && d < shape.dims(); ++d) {
    extent += static_cast<double>(view.strides[d]) * static_cast<double>(shape[d]);
    is_sound = view.strides[d] >= 0 && extent < 0x1p60;
  }
  if (!is_sound) {
    fail<ShapeError>("from_blob: strides ", strides, " do not fit shape ", shape, "; give one for ",
                     "each dimension, in elements, and none negative or past the address space");
  }
  if (count > 0 &&
      (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0)) {
    fail("from_blob: the pointer is ", data == nullptr ? "null" : concat(data), "; shape ", shape,
         " needs memory that is aligned to a ", dtype);
  }
  return view;
}

inline Var from_blob(void* data, DType dtype, const Shape& shape, Device device,
                     const BlobOptions& options) {
  const View view = checked_blob(data, dtype, shape, options.strides);
  if (device.is_cpu() && options.stream != nullptr) {
    fail<DeviceError>("from_blob: a stream is given for memory on ", device, "; name the GPU that ",
                      "holds the memory, or wait for the stream first");
  }
  Queue& queue = queue_of(device);
  if (view.numel() > 0) queue.borrow(data, options.stream);
  std::function<void(void*)> release;
  if (options.deleter) {
    release = [&queue, deleter = options.deleter](void* memory) {
      if (queue.finish_work()) deleter(memory);
    };
  }
  auto storage = std::make_shared<Storage>(device, data, extent_bytes(view), std::move(release));
  return Var(Array{view, std::move(storage)}, creation_sharding());
}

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
