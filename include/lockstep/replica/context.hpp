#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/core/deadline.hpp"
#include "lockstep/core/device.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

class ParallelApply;

/// Orders calls and the nodes made between them, across all threads.
LOCKSTEP_VISIBLE inline std::uint64_t next_sequence_nr() {
  static constinit std::atomic<std::uint64_t> sequence_nr{0};
  return sequence_nr.fetch_add(1, std::memory_order_relaxed) + 1;
}

/// Who takes part in a call. Nodes remember it, so that backward can call the same replicas.
struct ActiveRanks {
  DeviceMesh* mesh = nullptr;
  std::vector<int> ranks{};  ///< Ascending. Those left out have no rows.
  Seconds timeout = default_timeout;
  bool is_familiar = true;  ///< Shapes seen before, whose plans and memory are in place.
  AbortNumber last_abort = latest_abort();  ///< A later one voids what the call computed.
};

/// The team of several processes that a pass or a step involves, and its timeout; none if `mesh` is
/// null.
struct GroupScope {
  DeviceMesh* mesh = nullptr;
  Seconds timeout{};

  ProcessGroupImpl* process_group() const {
    return mesh != nullptr ? mesh->process_group() : nullptr;
  }
};

/// A replica's samples within the whole batch.
struct LocalBatch {
  std::int64_t size = 0;
  std::int64_t offset = 0;
  std::int64_t whole = 0;
};

struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t count = 0;  ///< Draws made so far.
};

enum class Phase : std::uint8_t {
  forward,   ///< The user's function, on a shard.
  backward,  ///< The engine. Tags are not checked.
  solo,      ///< Work on one replica's own state, which crosses nothing.
};

/// A replica's write to memory that has copies on the others.
struct ReplicatedWrite {
  std::shared_ptr<ReplicatedStorage> mirrors;
  bool is_uniform;  ///< Whether every replica that makes it is known to write the same bits.
};

/// What a thread knows while it works as a replica.
struct Replica {
  ParallelApply* call = nullptr;
  std::shared_ptr<const ActiveRanks> active{};
  std::uint64_t sequence_nr = 0;
  int local_rank = 0;
  Device device{};
  Phase phase = Phase::solo;
  LocalBatch batch{};
  RandomState random{};
  std::uint64_t nodes_made = 0;
  std::uint32_t collectives_made = 0;
  std::vector<ReplicatedWrite> writes{};

  /// These two count the other processes too.
  bool is_first() const {
    return local_rank == active->ranks.front() && active->mesh->rank_offset() == 0;
  }
  bool has_peers() const {
    return phase != Phase::solo &&
           (active->ranks.size() > 1 || active->mesh->process_group() != nullptr);
  }
};

/// What DetectAnomaly calls each module, by the address of the module's state.
using ModuleNames = std::map<const void*, std::string>;

/// Where a thread is.
struct Context {
  Replica* replica = nullptr;
  /// The public operation whose inner steps are running, which answers for their tags and errors.
  const char* composite = nullptr;
  /// The rows that the outermost module got, when it runs without a wrapper; else -1.
  std::int64_t unwrapped_batch = -1;
  /// Set when a tensor's values leave the graph's sight, as through `data()` or `item()`.
  bool has_read_raw_values = false;
  // Kept under DetectAnomaly only.
  const ModuleNames* module_names = nullptr;
  const std::string* module = nullptr;
};

LOCKSTEP_VISIBLE inline Context& context() {
  static thread_local constinit Context current;
  return current;
}

/// The name under which an operation appears in errors: that of the composite one that it serves.
inline const char* public_name(const char* operation) {
  return context().composite != nullptr ? context().composite : operation;
}

/// The replica whose forward function this thread is in, if any.
inline Replica* sharded_replica() {
  Replica* replica = context().replica;
  return replica != nullptr && replica->phase == Phase::forward ? replica : nullptr;
}

/// Work on one replica's own state counts as outside, since the others take no part.
inline bool is_outside_replicas() {
  const Replica* replica = context().replica;
  return replica == nullptr || replica->phase == Phase::solo;
}

/// Where a new tensor goes unless it is told.
inline Device default_device() {
  const Replica* replica = context().replica;
  return replica != nullptr ? replica->device : Device();
}

}  // namespace lockstep::detail
