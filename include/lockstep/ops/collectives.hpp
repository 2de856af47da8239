#pragma once

#include <cstdint>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/sharding.hpp"
#include "lockstep/ops/slicing.hpp"

// The operations that see the whole batch. Every replica must call them, in the same order. Outside
// a replica, and on a tensor that is the same on all, they are the plain operations.
namespace lockstep {
namespace detail {

/// Checks a tensor that is about to cross, and says whether the other replicas are needed.
inline bool prepare_collective(const char* operation, const Sharding& sharding) {
  if (is_outside_replicas()) return false;
  if (!tracks_sharding()) {
    fail(operation, ": called inside ", public_name("a gradient"), ", where the replicas cannot ",
         "meet; call it in forward, outside the custom operation");
  }
  refuse_mixed(operation, sharding);
  return needs_collective(sharding);
}

/// The sum or mean over `dims` of all shards, in the wide type, from one meeting. `sharding` is
/// that of `x`, which may be an inner step's result.
LOCKSTEP_ENTRY Var total_over_batch(const char* operation, const Var& x, const Sharding& sharding,
                                    ReducedDims dims, bool is_collective, bool is_mean) {
  const Composite composite(operation);
  Var total = sum_as(operation, x, dims, is_floating(x.dtype()) ? wide(x.dtype()) : DType::int64);
  std::int64_t count = dims.count(x.shape());
  // The terms of a partial sum are parts of the same elements, and not further ones.
  if (is_collective) {
    total = all_reduce(operation, total, sharding.kind != Sharding::partial ? &count : nullptr);
  }
  return is_mean ? div(total, count) : total;
}

LOCKSTEP_ENTRY Var reduce_batch(const char* operation, const Var& x, ReducedDims dims,
                                bool is_mean) {
  const Sharding sharding = kept_sharding(x);
  const bool is_collective = prepare_collective(operation, sharding);
  if (sharding.kind == Sharding::shard && !dims.has(sharding.dim)) {
    fail<ShapeError>(operation, ": the rows of ", x.shape(), " lie along dimension ", sharding.dim,
                     ", which is not among those given; add it, or use ", is_mean ? "mean" : "sum");
  }
  const Var total = total_over_batch(operation, x, sharding, dims, is_collective, is_mean);
  return is_floating(x.dtype()) ? cast(total, x.dtype()) : total;
}

LOCKSTEP_ENTRY Var batch_sum(const Var& x, ReducedDims dims = ReducedDims::all()) {
  return reduce_batch("batch_sum", x, dims, false);
}

LOCKSTEP_ENTRY Var batch_mean(const Var& x, ReducedDims dims = ReducedDims::all()) {
  return reduce_batch("batch_mean", x, dims, true);
}

LOCKSTEP_ENTRY Var all_gather(const Var& x) {
  const Sharding sharding = kept_sharding(x);
  const bool is_collective = prepare_collective("all_gather", sharding);
  if (!sharding.is_per_shard()) return with_sharding(x, {});
  refuse_split_dependent("all_gather", sharding);
  if (x.dims() == 0) {
    fail<ShapeError>("all_gather: a scalar has no rows to join; use batch_sum, or unsqueeze it");
  }
  if (!is_collective) return with_sharding(x, {});
  const int dim = sharding.kind == Sharding::shard ? sharding.dim : 0;
  const RowSpan span = row_span("all_gather", sharding, x.shape()[dim]);
  const Composite composite("all_gather");
  return all_reduce("all_gather", padded_with_zeros(x, dim, span.offset, span.whole));
}

inline LocalBatch current_shard(const char* operation) {
  if (const Replica* replica = sharded_replica()) return replica->batch;
  if (!is_outside_replicas()) {
    fail(operation, ": called during backward; read it in forward, and keep the number");
  }
  return {context().unwrapped_batch, 0, context().unwrapped_batch};
}

}  // namespace detail

/// Over all elements of all shards.
template <class T>
Tensor<detail::SumOf<T>> batch_sum(const Tensor<T>& x) {
  return detail::typed<detail::SumOf<T>>(detail::batch_sum(detail::var(x)));
}

/// Over `dims`, which include that of the rows. For a shard's own sum they may be `{}`, which adds
/// up the shards and keeps the shape.
template <class T>
Tensor<detail::SumOf<T>> batch_sum(const Tensor<T>& x, const Shape& dims, bool keepdim = false) {
  const detail::Var& value = detail::var(x);
  return detail::typed<detail::SumOf<T>>(
      detail::batch_sum(value, {"batch_sum", value, dims, keepdim}));
}

/// Over all elements of all shards.
template <class T>
Tensor<T> batch_mean(const Tensor<T>& x) {
  return detail::on_reals(&detail::batch_mean, x, detail::ReducedDims::all());
}

/// Over `dims`, which include that of the rows.
template <class T>
Tensor<T> batch_mean(const Tensor<T>& x, const Shape& dims, bool keepdim = false) {
  return detail::on_reals(&detail::batch_mean, x,
                          detail::ReducedDims("batch_mean", detail::var(x), dims, keepdim));
}

/// The rows of all shards, in order, on every replica. Local tensors are joined along dimension 0.
template <class T>
Tensor<T> all_gather(const Tensor<T>& x) {
  return detail::typed<T>(detail::all_gather(detail::var(x)));
}

/// The number of samples in the whole batch. In a module that is not wrapped, that is `size(0)` of
/// its first tensor argument.
inline std::int64_t batch_size() {
  const std::int64_t size = detail::current_shard("batch_size").whole;
  if (size < 0) {
    detail::fail("batch_size: there is no batch here; call it in a parallel call, or in a module ",
                 "that is called as module(x) and not as module.forward(x)");
  }
  return size;
}

/// The place of this replica's first sample in the whole batch; 0 outside a replica.
inline std::int64_t batch_offset() { return detail::current_shard("batch_offset").offset; }

}  // namespace lockstep
