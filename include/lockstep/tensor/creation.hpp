#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

// New tensors. The default device is the CPU, or inside a replica that replica's.
namespace lockstep {
namespace detail {

Var from_host(const void* values, std::size_t count, const Shape& shape, DType dtype,
              Device device);

Var full(const char* operation, const Shape& shape, Scalar value, DType dtype, Device device);

/// The tag of a tensor that has only its shape from `model`.
Sharding sharding_like(const Var& model);

Var full_like(const Var& model, Scalar value);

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

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/creation-inl.hpp"
#endif
