#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/joining.hpp"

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

LOCKSTEP_INLINE Sharding reduced_batch_sharding(const Sharding& sharding, bool is_mean) {
  if (sharding.kind == Sharding::replicate) return sharding;
  const bool may_be_per_sample = is_mean && !sharding.is_from_rows() && !sharding.is_whole_batch;
  return {.is_whole_batch = !may_be_per_sample, .is_mean_of_local = may_be_per_sample};
}

LOCKSTEP_INLINE Var total_over_batch(const char* operation, const Var& x, const Sharding& sharding,
                                     ReducedDims dims, bool is_collective, bool is_mean) {
  const Composite composite(operation);
  Var total = sum_as(operation, x, dims, sum_type(x.dtype()));
  std::int64_t count = dims.count(x.shape());
  // The replicas of a partial sum hold terms of the same elements, so their counts do not add up.
  const bool has_own_elements = sharding.kind != Sharding::partial || sharding.is_inferred;
  if (is_collective) {
    total = all_reduce(operation, total, has_own_elements ? &count : nullptr);
  }
  return is_mean ? div(total, count) : total;
}

inline Var reduce_batch(const char* operation, const Var& x, ReducedDims dims, bool is_mean) {
  Sharding sharding = kept_sharding(x);
  const bool is_collective = prepare_collective(operation, sharding);

  if (is_mean) warn_if_averaging_samples(operation, sharding);
  if (sharding.kind == Sharding::replicate) {
    sharding = reduction_sharding(operation, x, dims, true);
  } else if (!is_mean || sharding.kind == Sharding::partial) {
    expect_own_term(operation, sharding);
  }
  if (sharding.kind == Sharding::shard && !dims.has(sharding.dim)) {
    fail<ShapeError>(operation, ": the rows of ", x.shape(), " lie along dimension ", sharding.dim,
                     ", which is not among those given; add it, or use ", is_mean ? "mean" : "sum");
  }
  Var total = total_over_batch(operation, x, sharding, dims, is_collective, is_mean);
  if (is_floating(x.dtype())) total = cast(total, x.dtype());
  return with_sharding(std::move(total), reduced_batch_sharding(sharding, is_mean));
}

LOCKSTEP_INLINE Var batch_sum(const Var& x, ReducedDims dims) {
  return reduce_batch("batch_sum", x, dims, false);
}

LOCKSTEP_INLINE Var batch_mean(const Var& x, ReducedDims dims) {
  return reduce_batch("batch_mean", x, dims, true);
}

/// Gathers rows that have several stretches, so that each stretch of the result is whole.
inline Var all_gather_stretches(const Var& x, int dim, int stretches) {
  std::vector<Var> parts = chunk(x, stretches, dim);
  for (Var& part : parts) part = all_gather("all_gather", part, dim);
  return cat(parts, dim);
}

/// Where there is nothing to join or to leave out, the result is still a copy. A write to it would
/// otherwise reach `x` on some numbers of devices only.
inline Var copied_as(const char* operation, const Var& x, const Sharding& sharding) {
  const Composite composite(operation);
  return with_sharding(clone(x), sharding);
}

LOCKSTEP_INLINE Var all_gather(const Var& x) {
  const Sharding sharding = kept_sharding(x);
  const bool is_collective = prepare_collective("all_gather", sharding);
  if (!sharding.is_per_shard()) {
    warn_if_expanded("all_gather", sharding);
    return copied_as("all_gather", x, sharding);
  }
  if (sharding.kind == Sharding::partial) fail_split_dependent("all_gather", x);
  if (x.dims() == 0) {
    fail<ShapeError>("all_gather: a scalar has no rows to join; use batch_sum, or unsqueeze it");
  }
  // Joining is no sum, so a shared term does no harm, and zeros are not neutral.
  Sharding joined = sharding;
  joined.has_shared_term = joined.is_zero = joined.is_total = false;
  expect_own_term("all_gather", joined);
  const Sharding result{.is_whole_batch = true};
  if (!is_collective) return copied_as("all_gather", x, result);
  const int dim = sharding.kind == Sharding::shard ? sharding.dim : 0;
  const Composite composite("all_gather");
  return with_sharding(sharding.stretches > 1 ? all_gather_stretches(x, dim, sharding.stretches)
                                              : all_gather("all_gather", x, dim),
                       result);
}

LOCKSTEP_INLINE Var own_rows(const Var& x, std::int64_t along) {
  const int dim = checked_dim("own_rows", along, x.dims());
  const LocalBatch batch = local_batch("own_rows");
  if (sharded_replica() == nullptr) return copied_as("own_rows", x, {});
  if (!x.sharding().is_shared()) {
    fail("own_rows: the tensor, of shape ", x.shape(), ", is ", describe_sharding(x.sharding()),
         "; give one that holds the whole batch, as all_gather(x) and whole(t) do");
  }
  const std::int64_t size = x.shape()[dim];
  if (batch.whole == 0 ? size != 0 : size % batch.whole != 0) {
    fail<ShapeError>("own_rows: dimension ", dim, " of ", x.shape(), " does not have equally many ",
                     "rows for each of the batch's ", batch.whole, " samples; name the dimension ",
                     "that does, or slice the tensor with narrow and mark it with along(d, t)");
  }
  expect_equal("own_rows", x.sharding());
  const std::int64_t per_sample = batch.whole > 0 ? size / batch.whole : 0;
  const Composite composite("own_rows");
  return copied_as("own_rows", narrow(x, dim, batch.offset * per_sample, batch.size * per_sample),
                   {.kind = Sharding::shard, .dim = dim});
}

}  // namespace lockstep::detail
