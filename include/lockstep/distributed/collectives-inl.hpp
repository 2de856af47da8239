#pragma once

#include <numeric>
#include <utility>
#include <vector>

#include "lockstep/autograd/record.hpp"
#include "lockstep/autograd/stand_in.hpp"
#include "lockstep/distributed/collectives.hpp"
#include "lockstep/distributed/graph_agreement.hpp"
#include "lockstep/distributed/replicated_storage.hpp"
#include "lockstep/replica/parallel_apply.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE RankInfo rank_info(CommScope scope) {
  const Replica& replica = *context().replica;
  const DeviceMesh& mesh = *replica.active->mesh;
  if (scope == CommScope::process) return {mesh.size(), replica.local_rank};
  return {mesh.world_size(), mesh.rank_offset() + replica.local_rank};
}

/// What a replica brings to a collective's rendezvous, and takes away from it.
struct CollectiveCall {
  Array buffer{};  ///< The input, which the result replaces.
  std::int64_t number = 0;
  bool wants_graph = false;
  Numbers numbers{};  ///< Every replica's `number`, by its rank within the scope.
  std::shared_ptr<CollectiveNode> collective{};
};

/// Brings `own` to a rendezvous of the replicas, and of the processes if `scope` covers them. The
/// last replica to arrive calls `issue(buffers, numbers)`. `buffers` has the inputs by local rank,
/// and `issue` leaves the results there. A replica that is not running has zeros in an all-reduce,
/// and otherwise an undefined buffer.
template <class Issue>
void meet_for_collective(const CollectiveFingerprint& fingerprint, CommScope scope,
                         CollectiveCall& own, const Issue& issue) {
  const Replica& replica = *context().replica;
  const ActiveRanks& active = *replica.active;
  if (own.buffer.defined() && own.buffer.device() != replica.device) {
    fail<DeviceError>(fingerprint.detail, ": the tensor is on ", own.buffer.device(),
                      " but this replica is on ", replica.device, "; move it there with to()");
  }
  replica.apply->rendezvous(
      replica.local_rank, fingerprint, own, [&](Offers<CollectiveCall> calls) {
        std::vector<Array> buffers(active.mesh->size());
        Numbers numbers(buffers.size());
        bool wants_graph = false;
        for (const int rank : active.ranks) {
          buffers[rank] = calls[rank]->buffer;
          numbers[rank] = calls[rank]->number;
          wants_graph = wants_graph || calls[rank]->wants_graph;
        }
        // This comes before the other processes go ahead, since it may run out of memory.
        for (int rank = 0; rank < active.mesh->size(); ++rank) {
          if (fingerprint.kind != RendezvousKind::all_reduce || buffers[rank].defined()) continue;
          buffers[rank] =
              full_array(own.buffer.shape, 0, own.buffer.dtype, active.mesh->device(rank));
        }
        ProcessGroupImpl* processes = active.mesh->process_group();
        std::int64_t node_number = 0;
        if (processes != nullptr && scope == CommScope::world) {
          Numbers payload = std::exchange(numbers, {});
          // The first process's number names the collective's node in all.
          payload.push_back(static_cast<std::int64_t>(next_sequence_nr()));
          payload.push_back(wants_graph ? 1 : 0);
          for (const Numbers& theirs :
               process_rendezvous(processes, fingerprint, active.timeout, payload)) {
            numbers.insert(numbers.end(), theirs.begin(), theirs.end() - 2);
            if (node_number == 0) node_number = theirs[theirs.size() - 2];
            wants_graph = wants_graph || theirs.back() != 0;
          }
        }
        issue(buffers, numbers);
        const auto collective =
            wants_graph ? std::make_shared<CollectiveNode>(buffers.size()) : nullptr;
        if (wants_graph && node_number != 0) share_with_processes(collective, node_number, replica);
        for (const int rank : active.ranks) {
          calls[rank]->buffer = std::move(buffers[rank]);
          calls[rank]->numbers = numbers;
          calls[rank]->collective = collective;
        }
      });
}

/// Does as `meet_for_collective`. Inside `recompute`, the first run keeps a copy of the result, and
/// a rerun takes that and meets nobody.
template <class Issue>
void run_collective(const CollectiveFingerprint& fingerprint, CommScope scope, CollectiveCall& own,
                    const Issue& issue) {
  RecomputeObserver* run = recompute_observer();
  if (run == nullptr) return meet_for_collective(fingerprint, scope, own, issue);
  const Var input = own.buffer.defined() ? Var(own.buffer) : Var();
  const std::shared_ptr<KeptResult> kept = run->kept_result(name_of(fingerprint.kind), {input});
  if (!run->is_rerun) {
    meet_for_collective(fingerprint, scope, own, issue);
    if (input.defined()) kept->tensors.push_back(copied_stand_in(Var(own.buffer)));
    kept->numbers = own.numbers;
    kept->has_graph = own.collective != nullptr;
    return;
  }
  if (fingerprint.kind == RendezvousKind::all_reduce) {
    copy_array(own.buffer, kept->tensors.at(0).array());
  } else if (input.defined()) {
    own.buffer = copied_stand_in(kept->tensors.at(0)).array();
  }
  own.numbers = kept->numbers;
  const int ranks = context().replica->active->mesh->size();
  if (kept->has_graph) own.collective = std::make_shared<CollectiveNode>(ranks);
}

inline std::int64_t total_of(const Numbers& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), std::int64_t{0});
}

/// Returns a view in which `dim` and the first dimension have changed places.
inline Array swapped_with_first(Array array, int dim) {
  std::swap(array.shape[0], array.shape[dim]);
  std::swap(array.strides[0], array.strides[dim]);
  return array;
}

inline Array empty_with_rows(Shape shape, std::int64_t rows, DType dtype, Device device) {
  shape[0] = rows;
  return empty_array(shape, dtype, device);
}

LOCKSTEP_INLINE AllReduceResult all_reduce_(const char* operation, const Array& buffer,
                                            bool wants_graph, std::int64_t count, CommScope scope) {
  const ActiveRanks& active = *context().replica->active;
  CollectiveCall call{buffer, count, wants_graph};
  run_collective({RendezvousKind::all_reduce, public_name(operation), &buffer}, scope, call,
                 [&](std::vector<Array>& buffers, const Numbers& /*counts*/) {
                   active.mesh->all_reduce(buffers, Overlap::no, active.timeout, scope);
                 });
  return {std::move(call.collective), total_of(call.numbers)};
}

LOCKSTEP_INLINE Var all_reduce(const char* operation, const Var& x, std::int64_t* count,
                               CommScope scope) {
  Array sum = converted(x.array(), row_major_strides(x.shape()), sum_type(x.dtype()));
  const AllReduceResult reduced =
      all_reduce_(operation, sum, needs_graph({x}), count != nullptr ? *count : 0, scope);
  if (count != nullptr) *count = reduced.count;
  if (sum.dtype != x.dtype()) sum = converted(sum, sum.strides, x.dtype());
  Var result(std::move(sum));
  record_collective(operation, reduced.collective, result, {x}, {}, [=](BackwardContext& backward) {
    backward.set(0, all_reduce(operation, backward.grad(), nullptr, scope));
  });
  return result;
}

LOCKSTEP_INLINE Var all_gather(const char* operation, const Var& x, int dim) {
  const ActiveRanks& active = *context().replica->active;
  DeviceMesh& mesh = *active.mesh;
  const std::int64_t length = x.shape()[dim];
  const Array shard = as_row_major(swapped_with_first(x.array(), dim));
  View common = x.array();
  common.shape[dim] = -1;
  CollectiveCall call{shard, length, needs_graph({x})};
  run_collective(
      {RendezvousKind::all_gather, public_name(operation), &common}, CommScope::world, call,
      [&](std::vector<Array>& buffers, const Numbers& lengths) {
        std::vector<Array> wholes;
        for (const Device device : mesh.devices()) {
          wholes.push_back(empty_with_rows(shard.shape, total_of(lengths), x.dtype(), device));
        }
        mesh.all_gather(wholes, buffers, lengths, active.timeout);
        buffers = std::move(wholes);
      });
  Var result(as_row_major(swapped_with_first(std::move(call.buffer), dim)));
  record_collective(operation, call.collective, result, {x}, {}, [=](BackwardContext& backward) {
    backward.set(0, reduce_scatter(operation, backward.grad(), dim, length));
  });
  return result;
}

LOCKSTEP_INLINE Var reduce_scatter(const char* operation, const Var& x, int dim,
                                   std::int64_t length) {
  const ActiveRanks& active = *context().replica->active;
  DeviceMesh& mesh = *active.mesh;
  const Array whole = swapped_with_first(x.array(), dim);
  CollectiveCall call{whole, length, needs_graph({x})};
  run_collective({RendezvousKind::reduce_scatter, public_name(operation), &x.array()},
                 CommScope::world, call, [&](std::vector<Array>& buffers, const Numbers& lengths) {
                   std::vector<Array> shards;
                   for (int rank = 0; rank < mesh.size(); ++rank) {
                     const std::int64_t rows = lengths[mesh.rank_offset() + rank];
                     shards.push_back(empty_with_rows(whole.shape, rows, sum_type(x.dtype()),
                                                      mesh.device(rank)));
                   }
                   mesh.reduce_scatter(shards, buffers, lengths, active.timeout);
                   buffers = std::move(shards);
                 });
  Array sum = swapped_with_first(std::move(call.buffer), dim);
  if (sum.dtype != x.dtype()) sum = converted(sum, sum.strides, x.dtype());
  Var result(as_row_major(sum));
  record_collective(operation, call.collective, result, {x}, {}, [=](BackwardContext& backward) {
    backward.set(0, all_gather(operation, backward.grad(), dim));
  });
  return result;
}

LOCKSTEP_INLINE Numbers all_gather_numbers(const char* operation, std::int64_t number) {
  CollectiveCall call{.number = number};
  run_collective({RendezvousKind::all_gather_numbers, operation}, CommScope::world, call,
                 [](std::vector<Array>& /*buffers*/, const Numbers& /*numbers*/) {});
  return std::move(call.numbers);
}

LOCKSTEP_INLINE RowSpan row_span(const char* operation, const Sharding& sharding,
                                 std::int64_t size) {
  const Replica* replica = sharded_replica();
  if (replica == nullptr || !replica->has_peers()) return {0, size};
  if (sharding.kind == Sharding::shard && sharding.is_regular) {
    const std::int64_t per_sample = replica->batch.size > 0 ? size / replica->batch.size : 1;
    return {replica->batch.offset * per_sample, replica->batch.whole * per_sample};
  }
  const Numbers sizes = all_gather_numbers(operation, size);
  return {total_of(Numbers(sizes.begin(), sizes.begin() + rank_info().rank)), total_of(sizes)};
}

LOCKSTEP_INLINE void note_per_process_write(const Array& written) {
  if (const auto storage = replicated_storage_of(*written.storage)) {
    storage->differs_by_process = true;
  }
}

LOCKSTEP_INLINE void sync_across_processes(const char* operation,
                                           std::initializer_list<Array> arrays) {
  Replica* replica = sharded_replica();
  if (replica == nullptr || replica->active->mesh->process_group() == nullptr || is_recomputing())
    return;
  const auto broadcast = [&](Offers<Replica> /*arrived*/) {
    for (const Array& array : arrays) {
      const auto storage = array.defined() ? replicated_storage_of(*array.storage) : nullptr;
      if (storage == nullptr || !storage->differs_by_process) continue;
      storage->broadcast(replica->local_rank, CommScope::world);
      storage->differs_by_process = false;
    }
  };
  replica->apply->rendezvous(replica->local_rank, {RendezvousKind::sync_buffers, operation},
                             *replica, broadcast);
}

}  // namespace lockstep::detail
