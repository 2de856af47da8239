#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/replica/call.hpp"

// What a replica calls to reach the others. Each is a meeting, and needs `has_company`.
namespace lockstep::detail {

/// How many parts a sum over the replicas has, and which is this replica's.
struct Parts {
  int count = 1;
  int own = 0;
};

inline Parts replica_parts() {
  const Replica& replica = *context().replica;
  return {replica.region->team->size(), replica.rank};
}

/// Every replica's number, in order; 0 for those that sit out.
inline std::vector<std::int64_t> exchange_numbers(const char* operation, std::int64_t number) {
  struct Offer {
    std::int64_t number;
    std::vector<std::int64_t> all;
  } mine{number, {}};
  const Replica& replica = *context().replica;
  replica.call->meet(replica.rank, {operation}, &mine, [](std::span<void* const> offers) {
    std::vector<std::int64_t> all;
    for (void* offer : offers) {
      all.push_back(offer != nullptr ? static_cast<Offer*>(offer)->number : 0);
    }
    for (void* offer : offers) {
      if (offer != nullptr) static_cast<Offer*>(offer)->all = all;
    }
  });
  return mine.all;
}

/// For a meeting's conclusion: sums the buffers in place, with zeros for the undefined ones.
inline void sum_buffers(const Region& region, std::vector<Array>& buffers) {
  const Array& model = buffers[region.ranks.front()];
  for (int rank = 0; rank < region.team->size(); ++rank) {
    if (buffers[rank].defined()) continue;
    buffers[rank] = full_array(model.shape, 0, model.dtype, region.team->device(rank));
  }
  region.team->all_reduce(buffers, Overlap::no, region.timeout);
}

}  // namespace lockstep::detail
