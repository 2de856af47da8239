#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/mpi/link.hpp"

namespace lockstep::detail::mpi {

/// Returns every process's message, in rank order, after log2(size) rounds of Bruck's algorithm.
/// MPI_Allgatherv would need an extra round for the lengths first. The caller holds the link's
/// lock.
inline std::vector<std::string> all_gather(Link& link, Channel channel, std::string_view message,
                                           Seconds timeout) {
  const int size = link.size();
  // This holds the messages of this process and of the processes after it, each preceded by its
  // length. Their number doubles in each round.
  std::string held(sizeof(std::uint64_t), '\0');
  std::uint64_t length = message.size();
  std::memcpy(held.data(), &length, sizeof length);
  held += message;
  std::vector<std::size_t> starts{0, held.size()};

  for (int distance = 1; distance < size; distance *= 2) {
    const auto count = static_cast<std::size_t>(std::min(distance, size - distance));
    held += link.pass(channel, (link.rank() + size - distance) % size, {held.data(), starts[count]},
                      (link.rank() + distance) % size, timeout);
    while (starts.back() < held.size()) {
      std::memcpy(&length, held.data() + starts.back(), sizeof length);
      starts.push_back(starts.back() + sizeof length + length);
    }
  }

  std::vector<std::string> messages(starts.size() - 1);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const std::size_t first = starts[i] + sizeof length;
    messages[(link.rank() + i) % messages.size()].assign(held, first, starts[i + 1] - first);
  }
  return messages;
}

}  // namespace lockstep::detail::mpi
