#pragma once

#include <cstdint>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/sharding.hpp"
#include "lockstep/ops/slicing.hpp"

// These operations see the whole batch, so every replica must call them in the same order. Outside
// a replica, or on a replicated tensor, they need no communication and act as the plain operations.
namespace lockstep {
namespace detail {

/// Checks the sharding of a collective's input, and returns whether the other replicas are needed.
bool prepare_collective(const char* operation, const Sharding& sharding);
/// Returns the sharding of a sum or mean over the whole batch of a tensor with this sharding.
Sharding reduced_batch_sharding(const Sharding& sharding, bool is_mean);
/// Returns the sum or mean over `dims` of all shards, in the wide type, with one all-reduce. The
/// caller passes the sharding, since `x` may come from a composite operation and so carry none.
Var total_over_batch(const char* operation, const Var& x, const Sharding& sharding,
                     ReducedDims dims, bool is_collective, bool is_mean);
Var batch_sum(const Var& x, ReducedDims dims = ReducedDims::all());
Var batch_mean(const Var& x, ReducedDims dims = ReducedDims::all());
Var all_gather(const Var& x);
Var own_rows(const Var& x, std::int64_t along);

inline LocalBatch local_batch(const char* operation) {
  if (const Replica* replica = sharded_replica()) return replica->batch;
  if (!is_outside_replicas()) {
    fail(operation, ": called during backward; read it in forward, and keep the number");
  }
  return {context().unwrapped_batch, 0, context().unwrapped_batch};
}

}  // namespace detail

/// Sums all elements of all shards. It also completes a partial sum. Without a wrapper it is `sum`.
/// Sharding rule: collective.
template <class T>
Tensor<detail::SumOf<T>> batch_sum(const Tensor<T>& x) {
  return detail::typed<detail::SumOf<T>>(detail::batch_sum(detail::var(x)));
}

/// Sums over `dims`, which must include the sharded dimension. For a partial sum they may be `{}`,
/// which adds up the replicas' terms and keeps the shape.
template <class T>
Tensor<detail::SumOf<T>> batch_sum(const Tensor<T>& x, const Shape& dims, bool keepdim = false) {
  const detail::Var& value = detail::var(x);
  return detail::typed<detail::SumOf<T>>(
      detail::batch_sum(value, {"batch_sum", value, dims, keepdim}));
}

/// Averages all elements of all shards. Without a wrapper it is `mean`. Sharding rule: collective.
template <class T>
Tensor<T> batch_mean(const Tensor<T>& x) {
  return detail::on_reals(&detail::batch_mean, x, detail::ReducedDims::all());
}

/// Averages over `dims`, which must include the sharded dimension.
/// ```cpp
/// auto centred = x - batch_mean(x, {0});
/// ```
template <class T>
Tensor<T> batch_mean(const Tensor<T>& x, const Shape& dims, bool keepdim = false) {
  return detail::on_reals(&detail::batch_mean, x,
                          detail::ReducedDims("batch_mean", detail::var(x), dims, keepdim));
}

/// Returns a copy of the rows of all shards, in order, on every replica. Local tensors are joined
/// along dimension 0. It is differentiable, and without a wrapper it copies `x`. Sharding rule:
/// collective.
template <class T>
Tensor<T> all_gather(const Tensor<T>& x) {
  return detail::typed<T>(detail::all_gather(detail::var(x)));
}

/// Returns a copy of this replica's rows of a tensor that has the whole batch's along `dim`, such
/// as one computed from `all_gather`. Every sample must have equally many there. Without a wrapper
/// that is all of `t`.
template <class T>
Tensor<T> own_rows(const Tensor<T>& t, std::int64_t dim = 0) {
  return detail::typed<T>(detail::own_rows(detail::var(t), dim));
}

/// Returns the number of samples in the whole batch. In a module that is not wrapped, that is
/// `size(0)` of its first tensor argument.
inline std::int64_t batch_size() {
  const std::int64_t size = detail::local_batch("batch_size").whole;
  if (size < 0) {
    detail::fail("batch_size: there is no batch here; call it in a parallel call, or in a module ",
                 "that is called as module(x) and not as module.forward(x)");
  }
  return size;
}

/// Returns the index of this replica's first sample in the whole batch, or 0 outside a replica.
inline std::int64_t batch_offset() { return detail::local_batch("batch_offset").offset; }

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/collectives-inl.hpp"
#endif
