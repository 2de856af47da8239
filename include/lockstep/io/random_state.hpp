#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/core/philox.hpp"
#include "lockstep/io/state.hpp"
#include "lockstep/replica/context.hpp"

// The random states in a checkpoint's metadata: one for each process that saved it.
namespace lockstep::detail::io {

/// Early files of format 1 lack this key. They hold only the first process's state.
inline constexpr const char* processes_key = "lockstep.random.processes";

inline std::string random_prefix(std::size_t process) {
  return process == 0 ? "lockstep.random." : concat("lockstep.random.", process, ".");
}

inline void store_random_states(State& metadata, const std::vector<RandomState>& states) {
  metadata.set(processes_key, states.size());
  for (std::size_t process = 0; process < states.size(); ++process) {
    const std::string prefix = random_prefix(process);
    metadata.set(prefix + "seed", states[process].seed);
    metadata.set(prefix + "draws", states[process].count);
    metadata.set(prefix + "loaders", states[process].loaders);
  }
}

inline RandomState stored_random_state(const State& metadata, std::size_t process) {
  const std::string prefix = random_prefix(process);
  const std::string loaders = prefix + "loaders";
  return {metadata.get<std::uint64_t>(prefix + "seed"),
          metadata.get<std::uint64_t>(prefix + "draws"),
          metadata.contains(loaders) ? metadata.get<std::uint64_t>(loaders) : 0};
}

/// Returns the state with which `process` resumes. `present` has every process's state before the
/// load. A process that the saved run lacked continues the first one's stream, unless the processes
/// have streams of their own, in the file or at present. Then it gets a new one, which the file and
/// its rank determine.
inline RandomState resumed_random_state(const State& metadata, std::size_t process,
                                        const std::vector<RandomState>& present) {
  const RandomState first = stored_random_state(metadata, 0);
  if (!metadata.contains(processes_key)) return first;
  const auto saved = metadata.get<std::size_t>(processes_key);
  if (process < saved) return stored_random_state(metadata, process);
  const bool has_own_stream = saved > 1
                                  ? stored_random_state(metadata, saved - 1).seed != first.seed
                                  : present[process].seed != present.front().seed;
  if (!has_own_stream) return first;
  return {philox(first.seed, first.count, ~std::uint64_t{process}).high, 0, first.loaders};
}

}  // namespace lockstep::detail::io
