#pragma once

// Exchanges tensors with NumPy, PyTorch, CuPy, JAX and others, without a copy. It needs DLPack's
// header, of version 0.6 or newer. In CMake, link `lockstep::dlpack`.

#include <dlpack/dlpack.h>

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "lockstep/lockstep.hpp"

namespace lockstep {

/// `DLManagedTensor`, or the `DLManagedTensorVersioned` of DLPack 1. The second is known by its
/// members, since older releases of DLPack's header do not declare it.
template <class M>
concept ManagedTensor = requires(M managed) {
  { managed.dl_tensor } -> std::same_as<DLTensor&>;
  { managed.manager_ctx } -> std::same_as<void*&>;
  managed.deleter(&managed);
};

namespace detail::dlpack {

template <class M>
concept Versioned = requires(M managed) { managed.version.major; };

/// The value of `kDLBool`, which DLPack 0.8 added.
inline constexpr std::uint8_t bool_code = 6;

constexpr std::uint8_t code_of(DType dtype) {
  switch (dtype) {
    case DType::float32:
    case DType::float64:
    case DType::float16: return kDLFloat;
    case DType::bfloat16: return kDLBfloat;
    case DType::int64: return kDLInt;
    case DType::uint8: return kDLUInt;
    case DType::boolean: return bool_code;
  }
  return kDLOpaqueHandle;
}

constexpr DLDataType type_of(DType dtype) {
  return {code_of(dtype), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// Returns the name that NumPy and PyTorch have for a type, such as "float32".
inline std::string name_of(DLDataType type) {
  constexpr const char* kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string name = type.code > bool_code
                         ? concat("type ", +type.code, " of ", +type.bits, " bits")
                         : kinds[type.code];
  if (type.code < bool_code) name += std::to_string(type.bits);
  return type.lanes == 1 ? name : concat(name, "x", type.lanes);
}

inline Device device_of(DLDevice device) {
  // A newer producer may name a device that this header's enum lacks.
  const auto type = std::bit_cast<std::int32_t>(device.device_type);
  if (type == kDLCUDA || type == kDLCUDAManaged) return {DeviceKind::cuda, device.device_id};
  if (type != kDLCPU && type != kDLCUDAHost) {
    fail<DeviceError>("from_dlpack: the tensor is on a device of type ", type,
                      ", which is neither ",
                      "the CPU nor a CUDA GPU; copy it to one of those first");
  }
  return default_device().is_cpu() ? default_device() : Device();
}

/// Wraps the memory that `tensor` describes. `options` lacks only the strides.
inline Var wrap(const DLTensor& tensor, DType dtype, BlobOptions options) {
  const std::string found = name_of(tensor.dtype);
  if (found != name_of(type_of(dtype))) {
    fail("from_dlpack<", dtype, ">: the elements are ", found, "; name that type if a tensor can ",
         "hold it, or else convert them to ", name_of(type_of(dtype)), " first");
  }
  if (tensor.ndim < 0 || tensor.ndim > max_dims) {
    fail<ShapeError>("from_dlpack: the tensor has ", tensor.ndim, " dimensions, and the limit is ",
                     max_dims, "; reshape it first");
  }
  Shape shape;
  for (int d = 0; d < tensor.ndim; ++d) shape.push_back(tensor.shape[d]);
  const bool has_strides = tensor.strides != nullptr && checked_numel("from_dlpack", shape) > 0;
  for (int d = 0; has_strides && d < tensor.ndim; ++d) {
    if (tensor.strides[d] < 0 && shape[d] > 1) {
      fail<ShapeError>("from_dlpack: dimension ", d, " of shape ", shape, " has the stride ",
                       tensor.strides[d], ", and no tensor runs backwards; pass a contiguous copy");
    }
    // The stride of a dimension of size 1 is never used, so producers leave any number there.
    const std::int64_t stride = tensor.strides[d];
    options.strides.push_back(shape[d] > 1 ? stride
                                           : std::clamp<std::int64_t>(stride, 1, 1L << 40));
  }
  const Device device = device_of(tensor.device);
  // A stream may still be writing pinned memory, so there `from_blob` refuses one.
  if (tensor.device.device_type == kDLCPU) options.stream = nullptr;
  void* data = static_cast<char*>(tensor.data) + (tensor.data != nullptr ? tensor.byte_offset : 0);
  return from_blob("from_dlpack", data, dtype, shape, device, options);
}

/// What a consumer holds: the struct that it reads, and the memory that the struct points to.
template <class M>
struct Loan {
  M managed{};
  Array array;
  CUstream_st* stream = nullptr;

  /// The consumer may let go while its kernels are still queued. The allocator would then hand the
  /// block to later work of the library's, so that work is made to wait for them.
  static void end(M* managed) noexcept {
    const auto* loan = static_cast<const Loan*>(managed->manager_ctx);
    const Array& array = loan->array;
    // The handle `cudaStreamPerThread` would mean this thread's stream, and not the consumer's. The
    // legacy default stream waits for those of all threads.
    constexpr std::uintptr_t per_thread = 2;
    CUstream_st* stream =
        reinterpret_cast<std::uintptr_t>(loan->stream) == per_thread ? nullptr : loan->stream;
    try {
      if (array.numel() > 0) array.queue().borrow("to_dlpack", array.data, stream);
    } catch (const Error&) {
      return;  // The GPU has failed or the program is ending. A leak is safer than a reuse.
    }
    delete loan;
  }
};

}  // namespace detail::dlpack

/// Lends a tensor's memory, with its shape and strides, to another library. Each side sees the
/// other's writes, as through `data()`, and gradients do not cross. The consumer must call the
/// result's `deleter` once, on any thread, and the memory lives until then.
///
/// On a GPU, `stream` is the `cudaStream_t` on which the consumer works, or null for the default
/// stream. It waits for the library's work so far, and the library waits for it before reusing the
/// memory, so it must outlive the loan. The host waits for neither.
///
///     DLManagedTensor* managed = ls::to_dlpack(x);
///     auto* versioned = ls::to_dlpack<DLManagedTensorVersioned>(x, stream);
template <ManagedTensor M = DLManagedTensor, Element T>
[[nodiscard]] M* to_dlpack(const Tensor<T>& tensor, CUstream_st* stream = nullptr) {
  using Loan = detail::dlpack::Loan<M>;
  if (!tensor.defined()) detail::fail("to_dlpack: the tensor is undefined; assign it first");
  T* data = tensor.data();
  auto loan = std::make_unique<Loan>(Loan{M{}, detail::var(tensor).array(), stream});
  detail::Array& array = loan->array;
  array.queue().lend(stream);

  M& managed = loan->managed;
  const Device device = array.device();
  DLTensor& lent = managed.dl_tensor;
  lent.data = array.numel() > 0 ? data : nullptr;
  lent.device.device_type = device.is_cuda() ? kDLCUDA : kDLCPU;
  lent.device.device_id = device.is_cuda() ? device.index() : 0;
  lent.ndim = array.dims();
  lent.dtype = detail::dlpack::type_of(array.dtype);
  lent.shape = array.shape.begin();
  lent.strides = array.strides.begin();
  if constexpr (detail::dlpack::Versioned<M>) managed.version.major = 1;
  managed.deleter = Loan::end;
  managed.manager_ctx = loan.release();
  return &managed;
}

/// Makes a tensor over another library's memory, on the CPU or a GPU, with no copy. `T` must be the
/// type of its elements. The tensor takes over `managed`, and calls its deleter once no tensor,
/// graph or queued work uses the memory. If this throws, `managed` is still the caller's.
///
/// `stream` is the `cudaStream_t` on which a GPU's memory was written, or null for the default
/// stream. The library's work waits for it, and the host does not. A tensor cannot be read-only,
/// so `clone()` memory that is before you write to it.
///
///     auto shared = ls::from_dlpack<float>(managed);
template <Element T, ManagedTensor M>
Tensor<T> from_dlpack(M* managed, CUstream_st* stream = nullptr) {
  if (managed == nullptr) detail::fail("from_dlpack: the pointer is null; pass a managed tensor");
  if constexpr (detail::dlpack::Versioned<M>) {
    // Another major version may have moved the other members.
    if (managed->version.major != 1) {
      detail::fail("from_dlpack: the tensor has DLPack version ", managed->version.major, ".",
                   managed->version.minor, "; ask its producer for version 1");
    }
  }
  const auto release = [managed](void* /*data*/) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  return detail::typed<T>(detail::dlpack::wrap(managed->dl_tensor, detail::dtype_of<T>,
                                               BlobOptions{.deleter = release, .stream = stream}));
}

}  // namespace lockstep
