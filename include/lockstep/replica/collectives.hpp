#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/replica/mirrors.hpp"

// What a replica calls to reach the others. Each is a meeting, and needs `has_company`.
namespace lockstep::detail {

/// How many parts a sum over the replicas has, and which is this replica's.
struct Parts {
  int count = 1;
  int own = 0;
};

inline Parts replica_parts(Reach reach = Reach::group) {
  const Replica& replica = *context().replica;
  const Team& team = *replica.region->team;
  if (reach == Reach::process) return {team.size(), replica.rank};
  return {team.total(), team.preceding() + replica.rank};
}

/// Every replica's number, in order; 0 for those that sit out.
inline std::vector<std::int64_t> exchange_numbers(const char* operation, std::int64_t number) {
  struct Offer {
    std::int64_t number;
    std::vector<std::int64_t> all;
  } mine{number, {}};
  const Replica& replica = *context().replica;
  const Region& region = *replica.region;
  replica.call->meet(replica.rank, {operation}, &mine, [&](std::span<void* const> offers) {
    Numbers own;
    for (void* offer : offers) {
      own.push_back(offer != nullptr ? static_cast<Offer*>(offer)->number : 0);
    }
    Numbers all;
    for (const Numbers& theirs : region.team->confer(operation, own, region.timeout)) {
      all.insert(all.end(), theirs.begin(), theirs.end());
    }
    for (void* offer : offers) {
      if (offer != nullptr) static_cast<Offer*>(offer)->all = all;
    }
  });
  return mine.all;
}

/// Follows a write that a process's replicas make alike, but each process in its own way. The
/// difference stands, at no cost, until `take_first_process_values`.
inline void note_process_write(const Array& written) {
  if (const auto mirrors = written.storage->mirrors.lock()) mirrors->differs_by_process = true;
}

/// Does nothing outside a group's replicas, or for an undefined array.
inline void take_first_process_values(const char* operation, std::initializer_list<Array> arrays) {
  Replica* replica = sharded_replica();
  if (replica == nullptr || replica->region->team->peers() == nullptr) return;
  replica->call->meet(replica->rank, {operation}, replica, [&](std::span<void* const> /*offers*/) {
    for (const Array& array : arrays) {
      const auto mirrors = array.defined() ? array.storage->mirrors.lock() : nullptr;
      if (mirrors == nullptr || !mirrors->differs_by_process) continue;
      mirrors->broadcast(replica->rank, Reach::group);
      mirrors->differs_by_process = false;
    }
  });
}

}  // namespace lockstep::detail
