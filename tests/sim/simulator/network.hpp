#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

// Links the simulators of several processes, through files in the folder that LOCKSTEP_SIM_NETWORK
// names. Without it, every rank of a communicator is in this process.
namespace lockstep::sim {

bool has_network();

/// What the ranks of one communicator tell each other: a letter from each in every round.
class Network {
 public:
  explicit Network(std::uint64_t id) : id_(id) {}

  void post(std::size_t round, int rank, const std::string& letter) const;
  bool has_letter(std::size_t round, int rank) const;
  std::string letter(std::size_t round, int rank) const;

 private:
  std::string path(std::size_t round, int rank) const;

  std::uint64_t id_;
};

/// A real GPU works while its host waits for another process, and a simulated one only when asked.
/// So a thread of its own calls `step`, under the machine's lock, until that returns true.
void keep_doing(std::function<bool()> step);

}  // namespace lockstep::sim
