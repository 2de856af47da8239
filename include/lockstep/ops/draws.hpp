#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"
#include "lockstep/tensor/random.hpp"

// Random integers, permutations and coin flips that do not depend on how the batch is split. Inside
// a replica, a function that takes only a shape makes one draw that all replicas share, so all must
// call it. One that takes a tensor gives each of its rows what one device would.
namespace lockstep {
namespace detail {

/// Describes the tensor that a draw is to make.
struct DrawTarget {
  const char* operation;
  Shape shape;
  Device device;
  Sharding sharding;
};

DrawTarget shared_target(const char* operation, const Shape& shape, Device device);
DrawTarget target_like(const char* operation, const Var& x);
/// The target has the shape `[x.size(0), tail...]`.
DrawTarget target_of_rows(const char* operation, const Var& x, Shape tail);

Var draw_on_device(const DrawTarget& target, const Draw& draw, DType dtype);
/// Makes the target from row-major `values` that were drawn on the host. It does not wait.
Var uploaded_draw(const DrawTarget& target, const void* values, DType dtype);

/// Throws `message` unless the scalar `is_valid` is true. A GPU does not wait for the answer, and
/// reports a fault later, so the message must be a string literal.
void check_probabilities(const Var& p, const Var& is_valid, const char* message);

Var randint(DrawTarget target, std::int64_t low, std::int64_t high, DType dtype);
Var randperm(const DrawTarget& target, DType dtype);
Var bernoulli(const Var& p);
Var bernoulli(DrawTarget target, double p, DType dtype);

}  // namespace detail

/// Draws integers uniformly from [low, high), which may hold up to 2^53 of them. Without `low` they
/// start at 0. Sharding rule: shared draw.
template <class T = std::int64_t>
Tensor<T> randint(std::int64_t low, std::int64_t high, const Shape& shape,
                  Device device = detail::default_device()) {
  return detail::typed<T>(detail::randint(detail::shared_target("randint", shape, device), low,
                                          high, detail::dtype_of<T>));
}

template <class T = std::int64_t>
Tensor<T> randint(std::int64_t high, const Shape& shape, Device device = detail::default_device()) {
  return lockstep::randint<T>(0, high, shape, device);
}

/// Draws integers as `randint` does, with the shape, type and device of `x`. Sharding rule: draw by
/// position.
template <class... T>
Tensor<T...> randint_like(const Tensor<T...>& x, std::int64_t low, std::int64_t high) {
  return detail::typed<T...>(
      detail::randint(detail::target_like("randint_like", detail::var(x)), low, high, x.dtype()));
}

template <class... T>
Tensor<T...> randint_like(const Tensor<T...>& x, std::int64_t high) {
  return lockstep::randint_like(x, 0, high);
}

/// Draws integers from [low, high), with the shape `[x.size(0), tail_shape...]`. Sharding rule:
/// draw by position.
template <class... T>
Tensor<std::int64_t> randint_rows(const Tensor<T...>& x, std::int64_t low, std::int64_t high,
                                  const Shape& tail_shape = {}) {
  return detail::typed<std::int64_t>(detail::randint(
      detail::target_of_rows("randint_rows", detail::var(x), tail_shape), low, high, DType::int64));
}

/// Returns the integers below `n` in a random order. They are shuffled on the host, and uploaded.
/// Sharding rule: shared draw.
template <class T = std::int64_t>
Tensor<T> randperm(std::int64_t n, Device device = detail::default_device()) {
  return detail::typed<T>(
      detail::randperm(detail::shared_target("randperm", n, device), detail::dtype_of<T>));
}

/// Returns this replica's `x.size(0)` entries of a random permutation of the whole batch's rows.
/// They are positions in `all_gather(x)`. Sharding rule: draw by position.
template <class... T>
Tensor<std::int64_t> randperm_rows(const Tensor<T...>& x) {
  return detail::typed<std::int64_t>(
      detail::randperm(detail::target_of_rows("randperm_rows", detail::var(x), {}), DType::int64));
}

/// Draws 1 with the probability in each element of `p`, and otherwise 0. It has no gradient. A GPU
/// reports a bad probability at the next wait. Sharding rule: draw by position.
template <class... T>
Tensor<T...> bernoulli(const Tensor<T...>& p) {
  detail::require_real<T...>();
  return detail::typed<T...>(detail::bernoulli(detail::var(p)));
}

/// Draws 1 with probability `p`, and otherwise 0, with the shape, type and rows of `x`.
/// Sharding rule: draw by position.
template <class... T>
Tensor<T...> bernoulli(const Tensor<T...>& x, double p) {
  return detail::typed<T...>(
      detail::bernoulli(detail::target_like("bernoulli", detail::var(x)), p, x.dtype()));
}

/// Draws 1 with probability `p`, and otherwise 0, with the shape `[x.size(0), tail_shape...]`. It
/// gives float if `x` holds integers. Sharding rule: draw by position.
template <class... T>
Tensor<detail::RealFor<typename Tensor<T...>::value_type>> bernoulli_rows(
    const Tensor<T...>& x, double p, const Shape& tail_shape = {}) {
  using Real = detail::RealFor<typename Tensor<T...>::value_type>;
  return detail::typed<Real>(
      detail::bernoulli(detail::target_of_rows("bernoulli_rows", detail::var(x), tail_shape), p,
                        detail::dtype_of<Real>));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/draws-inl.hpp"
#endif
