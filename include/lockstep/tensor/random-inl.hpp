#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/random.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var random(const char* operation, Draw draw, const Shape& shape, DType dtype,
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

LOCKSTEP_INLINE Var random_like(const char* operation, const Draw& draw, const Var& model) {
  return random(operation, draw, model.shape(), model.dtype(), model.device(),
                sharding_of_draw(operation, model));
}

LOCKSTEP_INLINE Var random_rows(const char* operation, const Draw& draw, const Var& model,
                                Shape shape, DType dtype) {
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

}  // namespace lockstep::detail
