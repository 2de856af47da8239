#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/distributed/replicated_storage.hpp"
#include "lockstep/sharding/sharding.hpp"

// What a replica calls to reach the others. Each is a meeting, and needs `has_peers`.
namespace lockstep::detail {

/// How many parts a sum over the replicas has, and which is this replica's.
struct Parts {
  int count = 1;
  int own = 0;
};

inline Parts replica_parts(CommScope scope = CommScope::world) {
  const Replica& replica = *context().replica;
  const DeviceMesh& mesh = *replica.active->mesh;
  if (scope == CommScope::process) return {mesh.size(), replica.local_rank};
  return {mesh.world_size(), mesh.rank_offset() + replica.local_rank};
}

/// Every replica's number, in order; 0 for those that sit out.
inline std::vector<std::int64_t> exchange_numbers(const char* operation, std::int64_t number) {
  struct Offer {
    std::int64_t number;
    std::vector<std::int64_t> all;
  } mine{number, {}};
  const Replica& replica = *context().replica;
  const ActiveRanks& active = *replica.active;
  replica.call->rendezvous(
      replica.local_rank, {operation}, &mine, [&](std::span<void* const> offers) {
        Numbers own;
        for (void* offer : offers) {
          own.push_back(offer != nullptr ? static_cast<Offer*>(offer)->number : 0);
        }
        Numbers all;
        for (const Numbers& theirs :
             active.mesh->process_rendezvous(operation, own, active.timeout)) {
          all.insert(all.end(), theirs.begin(), theirs.end());
        }
        for (void* offer : offers) {
          if (offer != nullptr) static_cast<Offer*>(offer)->all = all;
        }
      });
  return mine.all;
}

/// A replica's stretch of a dimension of the whole tensor.
struct RowSpan {
  std::int64_t offset = 0;
  std::int64_t whole = 0;
};

/// Where a replica's `size` rows lie. Irregular rows take a meeting, so all replicas must ask.
inline RowSpan row_span(const char* operation, const Sharding& sharding, std::int64_t size) {
  const Replica* replica = sharded_replica();
  if (replica == nullptr || !replica->has_peers()) return {0, size};
  if (sharding.kind == Sharding::shard && sharding.is_regular) {
    const std::int64_t per_sample = replica->batch.size > 0 ? size / replica->batch.size : 1;
    return {replica->batch.offset * per_sample, replica->batch.whole * per_sample};
  }
  RowSpan span;
  int part = 0;
  for (const std::int64_t theirs : exchange_numbers(operation, size)) {
    if (part++ < replica_parts().own) span.offset += theirs;
    span.whole += theirs;
  }
  return span;
}

/// Follows a write that a process's replicas make alike, but each process in its own way. The
/// difference stands, at no cost, until `take_first_process_values`.
inline void note_process_write(const Array& written) {
  if (const auto mirrors = written.storage->mirrors.lock()) mirrors->differs_by_process = true;
}

/// Does nothing outside a group's replicas, or for an undefined array.
inline void take_first_process_values(const char* operation, std::initializer_list<Array> arrays) {
  Replica* replica = sharded_replica();
  if (replica == nullptr || replica->active->mesh->process_group() == nullptr) return;
  replica->call->rendezvous(
      replica->local_rank, {operation}, replica, [&](std::span<void* const> /*offers*/) {
        for (const Array& array : arrays) {
          const auto mirrors = array.defined() ? array.storage->mirrors.lock() : nullptr;
          if (mirrors == nullptr || !mirrors->differs_by_process) continue;
          mirrors->broadcast(replica->local_rank, CommScope::world);
          mirrors->differs_by_process = false;
        }
      });
}

}  // namespace lockstep::detail
