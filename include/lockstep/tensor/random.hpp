#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/replica/generator.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep {
namespace detail {

/// One draw of `draw`'s distribution. Shared tensors and rows get what one device would; any other
/// draw inside a replica comes from that replica's own stream.
Var random(const char* operation, Draw draw, const Shape& shape, DType dtype, Device device,
           const Sharding& sharding);

Var random_like(const char* operation, const Draw& draw, const Var& model);

Var random_rows(const char* operation, const Draw& draw, const Var& model, Shape shape,
                DType dtype);

template <class T>
Tensor<T> typed_random(Var values) {
  static_assert(Floating<T>, "lockstep: random numbers are float, double or bfloat16; cast them");
  return typed<T>(std::move(values));
}

/// A draw of a given shape is a replica's own, even as a step of another operation.
inline constexpr Sharding own_draw{.kind = Sharding::local};
inline constexpr Draw unit_uniform{.distribution = Distribution::uniform};
inline constexpr Draw unit_normal{.distribution = Distribution::normal};

/// Rows of integers, such as labels, give float.
template <class T>
using RealFor = std::conditional_t<Floating<T>, T, float>;

}  // namespace detail

/// Uniform in [0, 1).
template <class T = float>
Tensor<T> rand(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed_random<T>(detail::random("rand", detail::unit_uniform, shape,
                                                detail::dtype_of<T>, device, detail::own_draw));
}

/// Normal, with mean 0 and variance 1.
template <class T = float>
Tensor<T> randn(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed_random<T>(detail::random("randn", detail::unit_normal, shape,
                                                detail::dtype_of<T>, device, detail::own_draw));
}

// The draws below follow the rows of `x`, and so give the same numbers on any number of devices.

template <class T>
Tensor<T> rand_like(const Tensor<T>& x) {
  return detail::typed_random<T>(
      detail::random_like("rand_like", detail::unit_uniform, detail::var(x)));
}

template <class T>
Tensor<T> randn_like(const Tensor<T>& x) {
  return detail::typed_random<T>(
      detail::random_like("randn_like", detail::unit_normal, detail::var(x)));
}

/// Uniform, of shape `[x.size(0), tail_shape...]`.
template <class T>
Tensor<detail::RealFor<T>> rand_rows(const Tensor<T>& x, const Shape& tail_shape = {}) {
  using Real = detail::RealFor<T>;
  return detail::typed<Real>(detail::random_rows("rand_rows", detail::unit_uniform, detail::var(x),
                                                 tail_shape, detail::dtype_of<Real>));
}

/// Normal, of shape `[x.size(0), tail_shape...]`.
template <class T>
Tensor<detail::RealFor<T>> randn_rows(const Tensor<T>& x, const Shape& tail_shape = {}) {
  using Real = detail::RealFor<T>;
  return detail::typed<Real>(detail::random_rows("randn_rows", detail::unit_normal, detail::var(x),
                                                 tail_shape, detail::dtype_of<Real>));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/random-inl.hpp"
#endif
