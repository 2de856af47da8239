#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "lockstep/tensor/from_blob.hpp"

namespace lockstep::detail {

inline View checked_blob(const char* operation, void* data, DType dtype, const Shape& shape,
                         const Shape& strides) {
  const std::int64_t count = checked_numel(operation, shape);
  const View view{data, dtype, shape, strides.empty() ? row_major_strides(shape) : strides};
  bool is_valid = view.strides.dims() == shape.dims();
  double extent = 0;
  for (int d = 0; is_valid && d < shape.dims(); ++d) {
    extent += static_cast<double>(view.strides[d]) * static_cast<double>(shape[d]);
    is_valid = view.strides[d] >= 0 && extent < 0x1p60;
  }
  if (!is_valid) {
    fail<ShapeError>(operation, ": strides ", strides, " do not fit shape ", shape,
                     "; give one for ",
                     "each dimension, in elements, and none negative or past the address space");
  }
  if (count > 0 &&
      (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0)) {
    fail(operation, ": the pointer is ", data == nullptr ? "null" : concat(data), "; shape ", shape,
         " needs memory that is aligned to a ", dtype);
  }
  return view;
}

LOCKSTEP_INLINE Var from_blob(const char* operation, void* data, DType dtype, const Shape& shape,
                              Device device, const BlobOptions& options) {
  const View view = checked_blob(operation, data, dtype, shape, options.strides);
  if (device.is_cpu() && options.stream != nullptr) {
    fail<DeviceError>(operation, ": a stream is given for memory on ", device,
                      "; name the GPU that ", "holds the memory, or wait for the stream first");
  }
  Queue& queue = queue_of(device);
  if (view.numel() > 0) queue.borrow(operation, data, options.stream);
  std::function<void(void*)> release;
  if (options.deleter) {
    release = [&queue, deleter = options.deleter](void* memory) {
      // Queued kernels may still use the memory, so wait for them. If the wait fails, leaking the
      // memory is safer than freeing it under a running kernel.
      if (queue.finish_work()) deleter(memory);
    };
  }
  auto storage = std::make_shared<Storage>(device, data, extent_bytes(view), std::move(release));
  return Var(Array{view, std::move(storage)}, local_sharding(operation));
}

}  // namespace lockstep::detail
