#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lockstep/backend/cuda/owned.hpp"
#include "lockstep/core/dtype.hpp"

// A thin wrapper of cuDNN's backend API, which derives each attribute's type from its C++ type.
namespace lockstep::detail::cuda {

inline std::string explain(cudnnStatus_t status) {
  char cause[1024] = {};
  cudnnGetLastErrorString(cause, sizeof cause);
  const bool is_badly_installed = status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
                                  status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
  return concat(cudnnGetErrorString(status), cause[0] != 0 ? concat(" (", cause, ")") : "",
                is_badly_installed ? "; put one whole cuDNN first on LD_LIBRARY_PATH" : "");
}

inline void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    fail<OutOfMemory>(call, " failed: ", explain(status),
                      "; call empty_cache(), or use a smaller batch");
  }
  fail<DeviceError>(call, " failed: ", explain(status));
}

inline bool is_unsupported(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

/// Returns whether this failure may be specific to one engine, so that another is worth trying.
inline bool may_be_engine_specific(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) return false;
  const auto category = CUDNN_STATUS_CATEGORY(status);
  return category == CUDNN_STATUS_EXECUTION_FAILED || category == CUDNN_STATUS_INTERNAL_ERROR;
}

inline cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return CUDNN_DATA_FLOAT;
    case DType::float64: return CUDNN_DATA_DOUBLE;
    case DType::bfloat16: return CUDNN_DATA_BFLOAT16;
    case DType::float16: return CUDNN_DATA_HALF;
    case DType::int64:
    case DType::uint8:
    case DType::boolean: break;
  }
  fail("cuDNN needs a floating type but got ", dtype);
}

constexpr auto attribute_type(std::int64_t) { return CUDNN_TYPE_INT64; }
constexpr auto attribute_type(bool) { return CUDNN_TYPE_BOOLEAN; }
constexpr auto attribute_type(float) { return CUDNN_TYPE_FLOAT; }
constexpr auto attribute_type(double) { return CUDNN_TYPE_DOUBLE; }
constexpr auto attribute_type(void*) { return CUDNN_TYPE_VOID_PTR; }
constexpr auto attribute_type(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
constexpr auto attribute_type(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
constexpr auto attribute_type(cudnnConvolutionMode_t) { return CUDNN_TYPE_CONVOLUTION_MODE; }
constexpr auto attribute_type(cudnnPointwiseMode_t) { return CUDNN_TYPE_POINTWISE_MODE; }
constexpr auto attribute_type(cudnnReduceTensorOp_t) { return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE; }
constexpr auto attribute_type(cudnnNanPropagation_t) { return CUDNN_TYPE_NAN_PROPOGATION; }
constexpr auto attribute_type(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
constexpr auto attribute_type(cudnnBackendNumericalNote_t) { return CUDNN_TYPE_NUMERICAL_NOTE; }
constexpr auto attribute_type(cudnnBackendBehaviorNote_t) { return CUDNN_TYPE_BEHAVIOR_NOTE; }

/// Owns a backend descriptor. Set its attributes, finalize it, and only then read it or link it to
/// another. Linking does not take ownership, so the caller keeps the linked descriptor alive.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    check(cudnnBackendCreateDescriptor(type, handle_.put()), "cudnnBackendCreateDescriptor");
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  Descriptor& set(Name name, T value) {
    return set_all(name, &value, 1);
  }
  template <class T>
  Descriptor& set_all(Name name, const T* values, std::size_t count) {
    return set_attribute(name, attribute_type(T{}), values, count);
  }
  Descriptor& link(Name name, cudnnBackendDescriptor_t part) { return link_all(name, {&part, 1}); }
  Descriptor& link_all(Name name, std::span<const cudnnBackendDescriptor_t> parts) {
    return set_attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts.data(), parts.size());
  }

  cudnnStatus_t try_finalize() { return cudnnBackendFinalize(get()); }
  cudnnBackendDescriptor_t finalize() {
    check(try_finalize(), "cudnnBackendFinalize");
    return get();
  }

  template <class T>
  std::vector<T> read(Name name, std::size_t most) const {
    std::vector<T> values(most);
    values.resize(get_attribute(name, attribute_type(T{}), values.data(), most));
    return values;
  }

  std::size_t count_parts(Name name) const {
    return get_attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
  }

  /// Reads an attribute that is a list of descriptors. cuDNN fills descriptors that the caller has
  /// created, and may fill fewer than `count_parts` reported.
  std::vector<Descriptor> read_parts(Name name, cudnnBackendDescriptorType_t type,
                                     std::size_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> handles;
    while (parts.size() < most) handles.push_back(parts.emplace_back(type).get());
    const std::size_t filled =
        most > 0 ? get_attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), most) : 0;
    while (parts.size() > filled) parts.pop_back();
    return parts;
  }

 private:
  Descriptor& set_attribute(Name name, cudnnBackendAttributeType_t type, const void* values,
                            std::size_t count) {
    check(cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), values),
          "cudnnBackendSetAttribute");
    return *this;
  }

  std::size_t get_attribute(Name name, cudnnBackendAttributeType_t type, void* values,
                            std::size_t most) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, static_cast<std::int64_t>(most), &count,
                                   values),
          "cudnnBackendGetAttribute");
    return static_cast<std::size_t>(count);
  }

  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

}  // namespace lockstep::detail::cuda
