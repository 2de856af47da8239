#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/random.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Draw next_draw(const char* operation, Draw draw, const Shape& shape,
                               const Sharding& sharding) {
  checked_numel(operation, shape);
  Replica* replica = sharded_replica();
  if (replica != nullptr && replica->has_peers()) {
    if (sharding.kind == Sharding::shard) {
      // Tell the kernel where this shard lies in the whole tensor.
      const std::int64_t inner = shape.product(sharding.dim + 1, shape.dims());
      const std::int64_t rows = shape[sharding.dim] / sharding.stretches;
      const RowSpan span = row_span(operation, sharding, rows);
      draw.run_length = rows * inner;
      draw.whole_run_length = span.whole * inner;
      draw.run_offset = span.offset * inner;
    } else if (sharding.kind == Sharding::replicate) {
      // The replicas must use the same draw count to get the same numbers. Their counts differ if
      // they have made different numbers of local draws, so all move on to the greatest.
      const std::vector<std::int64_t> counts =
          all_gather_numbers(operation, static_cast<std::int64_t>(replica->random.count));
      replica->random.count = *std::max_element(counts.begin(), counts.end());
    } else {
      draw.stream = rank_info().rank;
    }
  }
  note_number(draw.shift);
  note_number(draw.scale);
  const RandomState state = take_draw();
  draw.seed = state.seed;
  draw.count = state.count;
  return draw;
}

LOCKSTEP_INLINE Var random(const char* operation, Draw draw, const Shape& shape, DType dtype,
                           Device device, const Sharding& sharding) {
  draw = next_draw(operation, draw, shape, sharding);
  const Array values = empty_array(shape, dtype, device);
  if (values.numel() > 0) values.queue().random(values, draw);
  return observed(operation, Var(values, tracks_sharding() ? sharding : Sharding{}));
}

LOCKSTEP_INLINE Sharding sharding_of_draw(const char* operation, TensorSpec prototype) {
  const Sharding& own = prototype.sharding();
  if (sharded_replica() == nullptr || own.kind == Sharding::shard) return own;
  if (own.kind == Sharding::replicate) warn_if_expanded(operation, own);
  if (own.kind == Sharding::constant) {
    warn_of_operand(operation, own,
                    "gets other random numbers on each replica; write whole(t) if it is one "
                    "constant, along(d, t) if it holds rows, or local(t) if that is meant");
    return local_draw;
  }
  if (own.kind == Sharding::sample) {
    warn_of_operand(operation, own,
                    "gets random numbers that depend on how the batch is split; stack all the "
                    "samples first, or write local(t) if that is meant");
  }
  Sharding sharding = sharding_without_rows(operation, Linearity::none, {prototype});
  sharding.is_expanded = false;  // Random rows differ, even if the prototype's were repeats.
  return sharding;
}

LOCKSTEP_INLINE Var random_like(const char* operation, const Draw& draw, const Var& prototype) {
  return random(operation, draw, prototype.shape(), prototype.dtype(), prototype.device(),
                sharding_of_draw(operation, prototype));
}

LOCKSTEP_INLINE Sharding sharding_of_row_draw(const char* operation, const Var& prototype,
                                              const Shape& shape) {
  const Sharding sharding = sharding_of_draw(operation, prototype);
  const bool has_rows = sharded_replica() != nullptr && sharding.kind == Sharding::shard;
  if (has_rows &&
      (sharding.dim >= shape.dims() || shape[sharding.dim] != prototype.shape()[sharding.dim])) {
    fail<ShapeError>(operation, ": the rows of ", prototype.shape(), " lie along dimension ",
                     sharding.dim, ", which the result's shape ", shape,
                     " does not keep; transpose them to the ", "front, or use rand_like");
  }
  return sharding;
}

LOCKSTEP_INLINE Var random_rows(const char* operation, const Draw& draw, const Var& prototype,
                                Shape shape, DType dtype) {
  shape.insert(0, prototype.shape()[checked_dim(operation, 0, prototype.dims())]);
  return random(operation, draw, shape, dtype, prototype.device(),
                sharding_of_row_draw(operation, prototype, shape));
}

}  // namespace lockstep::detail
