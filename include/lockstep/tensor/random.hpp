#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/replica/generator.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep {
namespace detail {

/// Makes a tensor of random numbers from the distribution of `draw`. A replicated or sharded tensor
/// gets the values that it would get on one device. For any other sharding, each replica uses a
/// random sequence of its own.
Var random(const char* operation, Draw draw, const Shape& shape, DType dtype, Device device,
           const Sharding& sharding);

/// Counts a draw as `random` does, and returns its description in place of its numbers.
Draw next_draw(const char* operation, Draw draw, const Shape& shape, const Sharding& sharding);

/// Returns the sharding of a draw that is shaped like `prototype`. Unlike `rowwise_sharding`, it
/// keeps the sharding inside a composite operation too, because the numbers depend on the shard's
/// position in the batch.
Sharding sharding_of_draw(const char* operation, TensorSpec prototype);

/// Does the same for a draw of `shape`, which starts with the first size of `prototype`.
Sharding sharding_of_row_draw(const char* operation, const Var& prototype, const Shape& shape);

Var random_like(const char* operation, const Draw& draw, const Var& prototype);

Var random_rows(const char* operation, const Draw& draw, const Var& prototype, Shape shape,
                DType dtype);

template <class T>
Tensor<T> typed_random(Var values) {
  static_assert(Floating<T>,
                "lockstep: random numbers are float, double, bfloat16 or float16; cast them");
  return typed<T>(std::move(values));
}

/// `rand` and `randn` give each replica different numbers. `local_sharding` would not do for
/// this, because it is replicated inside a composite operation.
inline constexpr Sharding local_draw{.kind = Sharding::local, .cause = "a random draw"};
inline constexpr Draw unit_uniform{.distribution = Distribution::uniform};
inline constexpr Draw unit_normal{.distribution = Distribution::normal};

/// The element type of `rand_rows(x)`. It is float if `x` holds integers, such as labels.
template <class T>
using RealFor = std::conditional_t<Floating<T>, T, float>;

}  // namespace detail

/// Draws uniformly from [0, 1). Inside a replica the result is local: each has its own numbers.
/// `rand_like` and `rand_rows` give one device's.
template <class T = float>
Tensor<T> rand(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed_random<T>(detail::random("rand", detail::unit_uniform, shape,
                                                detail::dtype_of<T>, device, detail::local_draw));
}

/// Draws from the normal distribution with mean 0 and variance 1. Inside a replica the result is
/// local, as that of `rand` is.
template <class T = float>
Tensor<T> randn(const Shape& shape, Device device = detail::default_device()) {
  return detail::typed_random<T>(detail::random("randn", detail::unit_normal, shape,
                                                detail::dtype_of<T>, device, detail::local_draw));
}

/// `rand_like` and `randn_like` draw as `rand` and `randn` do, with the shape, type and device of
/// `x`. Sharding rule: draw by position.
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

/// Draws uniformly from [0, 1), with the shape `[x.size(0), tail_shape...]`. Sharding rule: draw by
/// position.
template <class T>
Tensor<detail::RealFor<T>> rand_rows(const Tensor<T>& x, const Shape& tail_shape = {}) {
  using Real = detail::RealFor<T>;
  return detail::typed<Real>(detail::random_rows("rand_rows", detail::unit_uniform, detail::var(x),
                                                 tail_shape, detail::dtype_of<Real>));
}

/// Draws standard normal numbers, with the shape `[x.size(0), tail_shape...]`. Sharding rule: draw
/// by position.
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
