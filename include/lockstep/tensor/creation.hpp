#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

// Functions that make new tensors. The default device is the CPU, except inside a replica, where it
// is that replica's device.
namespace lockstep {
namespace detail {

Var from_host(const void* values, std::size_t count, const Shape& shape, DType dtype,
              Device device);

Var full(const char* operation, const Shape& shape, Scalar value, DType dtype, Device device);

Var empty(const Shape& shape, DType dtype, Device device);

/// Returns the sharding of a new tensor that takes only its shape from `prototype`, and is filled
/// with `value`. Memory that is not initialised counts as zeros, since it must be overwritten.
Sharding sharding_like(const Var& prototype, Scalar value = 0);

Var full_like(const Var& prototype, Scalar value);

}  // namespace detail

/// Makes a tensor from a copy of `values`, which are in row-major order. Sharding rule: constant.
/// ```cpp
/// auto matrix = ls::tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
/// ```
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

/// Makes a one-dimensional tensor from a copy of `values`.
// The device's type is a template parameter, so that a braced list as the second argument always
// means a shape.
template <class T = float, std::convertible_to<Device> Place>
Tensor<T> tensor(const std::vector<T>& values, const Place& device) {
  return tensor<T>(values, Shape(values.size()), device);
}

template <class T = float>
Tensor<T> tensor(const std::vector<T>& values) {
  return tensor<T>(values, Shape(values.size()));
}

/// Makes a tensor whose memory is not initialised.
template <class T = float>
Tensor<T> empty(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed<T>(detail::empty(shape, detail::dtype_of<T>, device));
}

/// Makes a tensor whose elements are all `value`. A finite number beyond a real type's range
/// becomes the nearest finite value. Sharding rule: constant.
template <class T = float>
Tensor<T> full(const Shape& shape, detail::Scalar value, Device device = detail::default_device()) {
  return detail::typed<T>(detail::full("full", shape, value, detail::dtype_of<T>, device));
}

/// `zeros` and `ones` make a tensor of that value. The shape `{}` gives a single number.
/// Sharding rule: constant, and zeros may be added to a tensor of any sharding.
template <class T = float>
Tensor<T> zeros(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed<T>(detail::full("zeros", shape, 0, detail::dtype_of<T>, device));
}

template <class T = float>
Tensor<T> ones(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed<T>(detail::full("ones", shape, 1, detail::dtype_of<T>, device));
}

/// `empty_like`, `full_like`, `zeros_like` and `ones_like` do as the functions without `_like`,
/// with the shape, type, device and memory layout of `prototype`. Inside a replica the result holds
/// rows where that does.
template <class T>
Tensor<T> empty_like(const Tensor<T>& prototype) {
  const detail::Var& x = detail::var(prototype);
  return detail::typed<T>(
      detail::Var(detail::empty_array_like(x.array(), x.dtype()), detail::sharding_like(x)));
}

template <class T>
Tensor<T> full_like(const Tensor<T>& prototype, detail::Scalar value) {
  return detail::typed<T>(detail::full_like(detail::var(prototype), value));
}

template <class T>
Tensor<T> zeros_like(const Tensor<T>& prototype) {
  return full_like(prototype, 0);
}

template <class T>
Tensor<T> ones_like(const Tensor<T>& prototype) {
  return full_like(prototype, 1);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/creation-inl.hpp"
#endif
