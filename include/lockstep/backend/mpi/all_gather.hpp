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

/// Every process's message, in rank order, in log2(size) rounds (Bruck's algorithm). MPI's own
/// would need a round for the lengths first.
inline std::vector<std::string> all_gather(Link& link, Lane lane, std::string_view message,
                                           Seconds timeout) {
  const int size = link.size();
  // The messages of this process and of those after it, each behind its length.
  std::string held(sizeof(std::uint64_t), '\0');
  std::uint64_t length = message.size();
  std::memcpy(held.data(), &length, sizeof length);
  held += message;
  std::vector<std::size_t> starts{0, held.size()};

  for (int distance = 1; distance < size; distance *= 2) {
    const auto count = static_cast<std::size_t>(std::min(distance, size - distance));
    held += link.pass(lane, (link.rank() + size - distance) % size, {held.data(), starts[count]},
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
