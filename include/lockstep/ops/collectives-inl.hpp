#pragma once

#include <cstdint>

#include "lockstep/ops/collectives.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool prepare_collective(const char* operation, const Sharding& sharding) {
  if (is_outside_replicas()) return false;
  if (!tracks_sharding()) {
    fail(operation, ": called inside ", public_name("a gradient"), ", where the replicas cannot ",
         "meet; call it in forward, outside the custom operation");
  }
  refuse_mixed(operation, sharding);
  return needs_collective(sharding);
}

LOCKSTEP_INLINE Var total_over_batch(const char* operation, const Var& x, const Sharding& sharding,
                                     ReducedDims dims, bool is_collective, bool is_mean) {
  const Composite composite(operation);
  Var total = sum_as(operation, x, dims, sum_type(x.dtype()));
  std::int64_t count = dims.count(x.shape());
  // The replicas of a partial sum hold terms of the same elements, so their counts do not add up.
  if (is_collective) {
    total = all_reduce(operation, total, sharding.kind != Sharding::partial ? &count : nullptr);
  }
  return is_mean ? div(total, count) : total;
}

inline Var reduce_batch(const char* operation, const Var& x, ReducedDims dims, bool is_mean) {
  const Sharding sharding = kept_sharding(x);
  const bool is_collective = prepare_collective(operation, sharding);
  if (sharding.kind == Sharding::shard && !dims.has(sharding.dim)) {
    fail<ShapeError>(operation, ": the rows of ", x.shape(), " lie along dimension ", sharding.dim,
                     ", which is not among those given; add it, or use ", is_mean ? "mean" : "sum");
  }
  const Var total = total_over_batch(operation, x, sharding, dims, is_collective, is_mean);
  return is_floating(x.dtype()) ? cast(total, x.dtype()) : total;
}

LOCKSTEP_INLINE Var batch_sum(const Var& x, ReducedDims dims) {
  return reduce_batch("batch_sum", x, dims, false);
}

LOCKSTEP_INLINE Var batch_mean(const Var& x, ReducedDims dims) {
  return reduce_batch("batch_mean", x, dims, true);
}

LOCKSTEP_INLINE Var all_gather(const Var& x) {
  const Sharding sharding = kept_sharding(x);
  const bool is_collective = prepare_collective("all_gather", sharding);
  if (!sharding.is_per_shard()) return with_sharding(x, {});
  refuse_split_dependent("all_gather", sharding);
  if (x.dims() == 0) {
    fail<ShapeError>("all_gather: a scalar has no rows to join; use batch_sum, or unsqueeze it");
  }
  if (!is_collective) return with_sharding(x, {});
  const int dim = sharding.kind == Sharding::shard ? sharding.dim : 0;
  const Composite composite("all_gather");
  return all_gather("all_gather", x, dim);
}

}  // namespace lockstep::detail
