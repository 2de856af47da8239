#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>

#include "lockstep/autograd/var.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

// The collectives that an operation calls inside a replica, in its forward pass or its derivative.
// Each waits at a rendezvous, so all replicas must call them in the same order, and each needs
// `Replica::has_peers`. None looks at a sharding. A replica that has no samples is not running, and
// counts as zeros or as an empty shard.
namespace lockstep::detail {

struct RankInfo {
  int size = 1;
  int rank = 0;
};

/// Returns the number of replicas in `scope`, and the calling one's rank among them.
RankInfo rank_info(CommScope scope = CommScope::world);

/// Sums are taken in a type that the communicators have, and that does not overflow or round early.
inline DType sum_type(DType dtype) { return is_floating(dtype) ? wide(dtype) : DType::int64; }

struct AllReduceResult {
  /// For `record_collective`. It is null if no replica wants a graph.
  std::shared_ptr<CollectiveNode> collective{};
  std::int64_t count = 0;  ///< The sum of the replicas' counts.
};

/// Sums a row-major buffer of float, double or int64_t over the replicas in place, and `count` with
/// it on the host. The sum is ordered with the rest of the device's work.
AllReduceResult all_reduce_(const char* operation, const Array& buffer, bool wants_graph = false,
                            std::int64_t count = 0, CommScope scope = CommScope::world);

// These three are differentiable, and their results have the default sharding.

/// Returns the sum of `x` over the replicas. `*count` is summed too, if it is given.
Var all_reduce(const char* operation, const Var& x, std::int64_t* count = nullptr,
               CommScope scope = CommScope::world);
/// Joins the replicas' tensors along `dim`, in rank order and bit for bit. Their sizes may differ
/// in that dimension only.
Var all_gather(const char* operation, const Var& x, int dim);
/// Sums `x` over the replicas, and returns this one's slice along `dim`. The replicas' `length`s
/// must add up to that dimension's size.
Var reduce_scatter(const char* operation, const Var& x, int dim, std::int64_t length);

/// Returns every replica's number, by global rank. No device takes part.
Numbers all_gather_numbers(const char* operation, std::int64_t number);

/// Where a replica's shard lies along the sharded dimension of the whole tensor.
struct RowSpan {
  std::int64_t offset = 0;
  std::int64_t whole = 0;
};

/// Locates a shard of `size` rows, and may be called anywhere. An irregular sharding needs a
/// rendezvous, so all replicas must ask.
RowSpan row_span(const char* operation, const Sharding& sharding, std::int64_t size);

/// Call after a write that is equal within a process but differs between processes, as in
/// per-process batch norm.
void note_per_process_write(const Array& written);
/// Gives every process the first one's values, for those arrays that have had such a write. It
/// skips undefined arrays, and does nothing unless it is called in a replica of a process group.
void sync_across_processes(const char* operation, std::initializer_list<Array> arrays);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/collectives-inl.hpp"
#endif
