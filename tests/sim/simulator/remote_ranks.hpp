#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "collectives.hpp"
#include "network.hpp"

// The ranks of a communicator that are in other processes. They have `no_device`.
namespace lockstep::sim {

void announce_rank(const Network& network, int rank, int device);
/// Whether every rank has announced itself, each on a GPU of its own.
bool are_all_announced(const Network& network, int ranks);

/// Makes the `number`th collective wait for the other processes, and fills in their `calls`.
void include_remote_ranks(const Network& network, std::size_t number,
                          const std::vector<int>& devices,
                          const std::shared_ptr<std::vector<Call>>& calls,
                          const std::shared_ptr<Rendezvous>& rendezvous);

}  // namespace lockstep::sim
