#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/replica/generator.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep {
namespace detail {

/// One draw of `draw`'s distribution. Shared tensors and rows get what one device would; any other
/// draw inside a replica comes from that replica's own stream.
LOCKSTEP_ENTRY Var random(const char* operation, Draw draw, const Shape& shape, DType dtype,
                          Device device, const Sharding& sharding) {
  checked_numel(operation, shape);
  Replica* replica = sharded_replica();
  if (replica != nullptr && replica->has_peers()) {
    if (sharding.kind == Sharding::shard) {
      const std::int64_t inner = shape.product(sharding.dim + 1, shape.dims());
      const RowSpan span = row_span(operation, sharding, shape[sharding.dim]);
      draw.run_length = shape[sharding.dim] * inner;
      draw.whole_run_length = span.whole * inner;
      draw.run_offset = span.offset * inner;
    } else if (sharding.kind == Sharding::replicate) {
      // Replicas may have made unequal numbers of draws of their own.
      const std::vector<std::int64_t> counts =
          exchange_numbers(operation, static_cast<std::int64_t>(replica->random.count));
      replica->random.count = *std::max_element(counts.begin(), counts.end());
    } else {
      draw.stream = replica_parts().own;
    }
  }
  const RandomState state = take_draw();
  draw.seed = state.seed;
  draw.count = state.count;
  const Array values = empty_array(shape, dtype, device);
  if (values.numel() > 0) values.queue().random(values, draw);
  // A shared draw is not the same for every row, even if its model was.
  return Var(values, tracks_sharding() && sharding.is_per_shard() ? sharding : Sharding{});
}

/// Unlike `rowwise_sharding` it sees the rows inside a composite operation too, since they place
/// the draw.
inline Sharding sharding_of_draw(const char* operation, const Var& model) {
  return model.sharding().kind == Sharding::partial ? model.sharding().mixed_by(operation)
                                                    : model.sharding();
}

inline Var random_like(const char* operation, const Draw& draw, const Var& model) {
  return random(operation, draw, model.shape(), model.dtype(), model.device(),
                sharding_of_draw(operation, model));
}

inline Var random_rows(const char* operation, const Draw& draw, const Var& model, Shape shape,
                       DType dtype) {
  shape.insert(0, model.shape()[checked_dim(operation, 0, model.dims())]);
  const Sharding sharding = sharding_of_draw(operation, model);
  const bool has_rows = sharded_replica() != nullptr && sharding.kind == Sharding::shard;
  if (has_rows &&
      (sharding.dim >= shape.dims() || shape[sharding.dim] != model.shape()[sharding.dim])) {
    fail<ShapeError>(operation, ": the rows of ", model.shape(), " lie along dimension ",
                     sharding.dim, ", which the result's shape ", shape,
                     " does not keep; transpose them to the ", "front, or use rand_like");
  }
  return random(operation, draw, shape, dtype, model.device(), sharding);
}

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
