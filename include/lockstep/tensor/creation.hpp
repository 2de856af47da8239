#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

// New tensors. The default device is the CPU, or inside a replica that replica's.
namespace lockstep {
namespace detail {

LOCKSTEP_ENTRY Var from_host(const void* values, std::size_t count, const Shape& shape, DType dtype,
                             Device device) {
  if (static_cast<std::size_t>(checked_numel("tensor", shape)) != count) {
    fail<ShapeError>("tensor: shape ", shape, " has ", shape.numel(), " elements but ", count,
                     " values were given; the two must be equal");
  }
  const Array array = empty_array(shape, dtype, device);
  if (count > 0) array.queue().upload(array.data, values, extent_bytes(array));
  return Var(array, creation_sharding());
}

LOCKSTEP_ENTRY Var full(const char* operation, const Shape& shape, Scalar value, DType dtype,
                        Device device) {
  checked_numel(operation, shape);
  check_fits(operation, value, dtype);
  return Var(full_array(shape, value, dtype, device), creation_sharding());
}

/// The tag of a tensor that has only its shape from `model`.
inline Sharding sharding_like(const Var& model) {
  if (!tracks_sharding()) return {};
  const Sharding::Kind kind = model.sharding().kind;
  return kind == Sharding::partial ? Sharding{.kind = Sharding::local} : model.sharding();
}

LOCKSTEP_ENTRY Var full_like(const Var& model, Scalar value) {
  check_fits("full_like", value, model.dtype());
  const Array array = empty_array_like(model.array(), model.dtype());
  array.queue().fill(array, value);
  return Var(array, sharding_like(model));
}

}  // namespace detail

/// `values` are in row-major order.
template <class T = float>
Tensor<T> tensor(const std::vector<T>& values, const Shape& shape,
                 Device device = detail::default_device()) {
  if constexpr (std::same_as<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return detail::typed<T>(
        detail::from_host(bytes.data(), bytes.size(), shape, DType::boolean, device));
  } else {
    return detail::typed<T>(
        detail::from_host(values.data(), values.size(), shape, detail::dtype_of<T>, device));
  }
}

/// With one dimension. The device's type is deduced, so that `{...}` always means a shape.
template <class T = float, std::convertible_to<Device> Place>
Tensor<T> tensor(const std::vector<T>& values, const Place& device) {
  return tensor<T>(values, Shape(values.size()), device);
}

template <class T = float>
Tensor<T> tensor(const std::vector<T>& values) {
  return tensor<T>(values, Shape(values.size()));
}

/// With unspecified values, for a kernel to fill.
template <class T = float>
Tensor<T> empty(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed<T>(detail::Var(detail::empty_array(shape, detail::dtype_of<T>, device),
                                      detail::creation_sharding()));
}

template <class T = float>
Tensor<T> full(const Shape& shape, detail::Scalar value, Device device = detail::default_device()) {
  return detail::typed<T>(detail::full("full", shape, value, detail::dtype_of<T>, device));
}

template <class T = float>
Tensor<T> zeros(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed<T>(detail::full("zeros", shape, 0, detail::dtype_of<T>, device));
}

template <class T = float>
Tensor<T> ones(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed<T>(detail::full("ones", shape, 1, detail::dtype_of<T>, device));
}

// These keep the model's shape, device, layout and rows.

template <class T>
Tensor<T> empty_like(const Tensor<T>& model) {
  const detail::Var& x = detail::var(model);
  return detail::typed<T>(
      detail::Var(detail::empty_array_like(x.array(), x.dtype()), detail::sharding_like(x)));
}

template <class T>
Tensor<T> full_like(const Tensor<T>& model, detail::Scalar value) {
  return detail::typed<T>(detail::full_like(detail::var(model), value));
}

template <class T>
Tensor<T> zeros_like(const Tensor<T>& model) {
  return full_like(model, 0);
}

template <class T>
Tensor<T> ones_like(const Tensor<T>& model) {
  return full_like(model, 1);
}

}  // namespace lockstep
