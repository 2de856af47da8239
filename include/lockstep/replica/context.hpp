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

// The thread-local state that tells an operation whether it runs in a replica, and in which.
namespace lockstep::detail {

class DeviceMesh;
class ParallelApply;
class Replay;

/// Returns a number above all earlier ones, on any thread. These numbers order parallel applies,
/// and the graph nodes that are made between them.
LOCKSTEP_VISIBLE inline std::uint64_t next_sequence_nr() {
  static constinit std::atomic<std::uint64_t> sequence_nr{0};
  return sequence_nr.fetch_add(1, std::memory_order_relaxed) + 1;
}

/// The replicas that take part in one parallel apply. Graph nodes keep it, so that backward can run
/// on the same replicas.
struct ActiveRanks {
  DeviceMesh* mesh = nullptr;
  std::vector<int> ranks{};  ///< Local ranks, ascending. A replica with no samples is left out.
  Seconds timeout = default_timeout;
  /// False the first time that a wrapper trains on arguments of these shapes. Backward may then
  /// still have to load kernels and allocate memory, so it does not overlap its all-reduces with
  /// computation.
  bool is_warmed_up = true;
  AbortNumber last_abort = latest_abort();  ///< A later abort voids what these replicas computed.
};

/// A replica's samples within the whole batch, which spans all processes.
struct LocalBatch {
  std::int64_t size = 0;
  std::int64_t offset = 0;
  std::int64_t whole = 0;
};

struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t count = 0;    ///< The number of draws made so far.
  std::uint64_t loaders = 0;  ///< The number of default seeds that loaders have used.
};

/// What a replica's thread is running.
enum class Phase : std::uint8_t {
  forward,      ///< The user's function, on the local batch. Sharding rules apply.
  backward,     ///< Derivatives. They may use collectives, but no sharding rule applies.
  independent,  ///< Work on the replica's own state, such as an optimizer step, with no collective.
};

/// A write in place that a replica made to observed storage. The observer hears of it only when the
/// parallel apply has ended, since the other replicas are using their own copies until then.
struct DeferredWrite {
  std::shared_ptr<StorageObserver> observer;
  /// Whether every replica that makes this write is known to write the same bits.
  bool is_uniform;
};

/// What an operation has taken for granted of a tensor that was made from host values.
enum class Expectation : std::uint8_t {
  equal,  ///< It is the same on all replicas.
  /// It must be the same on all replicas, so a difference throws and does not only warn. It was
  /// written to a parameter or buffer, or it is a constant that the call returned.
  state,
  own,     ///< It is this replica's own term of a sum.
  number,  ///< It is a plain number that was written to a replicated tensor, and the same on all.
};

/// A use of such a tensor, which is compared with the other replicas' when the call ends.
struct SharedUse {
  Expectation expectation;
  const char* operation;
  const char* cause;  ///< The operation that was given the host values.
  std::uint64_t hash;
};

/// One replica during one parallel apply. Only the replica's own thread uses it meanwhile.
struct Replica {
  ParallelApply* apply = nullptr;
  std::shared_ptr<const ActiveRanks> active{};
  std::uint64_t sequence_nr = 0;  ///< The parallel apply's number, which all its replicas share.
  int local_rank = 0;
  Device device{};
  Phase phase = Phase::independent;
  LocalBatch batch{};
  RandomState random{};
  std::uint64_t nodes_made = 0;
  std::uint32_t collectives_made = 0;
  std::vector<DeferredWrite> writes{};
  std::vector<SharedUse> shared_uses{};
  /// The numbers of rows that its tensors have had, apart from the local batch's size.
  std::vector<std::int64_t> row_counts{};
  /// Which samples it has sliced out of rows that were made from samples. Empty if none.
  std::vector<bool> sliced_samples{};
  /// The bounds of the copies of the call's arguments, which end with the call.
  const void* arguments_begin = nullptr;
  const void* arguments_end = nullptr;
  bool updates_shards = false;  ///< It runs the function of a sharded optimizer.

  /// Whether this is the first active replica of the first process.
  bool is_first() const;
  /// Whether a collective would involve another replica, in this process or in another.
  bool has_peers() const;
};

/// What DetectAnomaly calls each module, by the address of the module's state.
using ModuleNames = std::map<const void*, std::string>;

/// The outermost call of a module or of a replica's work. Its local variables end with it.
struct OutermostCall {
  std::uint64_t sequence_nr = 0;  ///< It is 0 outside any call.
  const void* stack_start = nullptr;
};

/// Returns an address below all of the caller's local variables.
const void* stack_position();

struct Context {
  Replica* replica = nullptr;  ///< Null outside a parallel apply.
  /// The public operation whose inner steps are running. Their errors bear its name, and it alone
  /// derives the result's sharding.
  const char* composite = nullptr;
  /// The batch size of the outermost module when that runs without a wrapper, and otherwise -1.
  std::int64_t unwrapped_batch = -1;
  /// Set when a tensor's values leave the graph, as through `data()` or `item()`.
  bool has_read_raw_values = false;
  Replay* replay = nullptr;  ///< Set while a function that `recompute` was given is running.
  OutermostCall call{};
  // These two are set only under DetectAnomaly and `check_parallel`.
  const ModuleNames* module_names = nullptr;
  const std::string* module = nullptr;
};

LOCKSTEP_VISIBLE inline Context& context() {
  static thread_local constinit Context current;
  return current;
}

/// Returns the name that errors give an operation: that of the composite operation it is part of.
inline const char* public_name(const char* operation) {
  return context().composite != nullptr ? context().composite : operation;
}

/// Returns the replica whose forward function this thread is running, or null.
inline Replica* sharded_replica() {
  Replica* replica = context().replica;
  return replica != nullptr && replica->phase == Phase::forward ? replica : nullptr;
}

/// Whether the thread's work involves no other replica, as is so for independent work too.
inline bool is_outside_replicas() {
  const Replica* replica = context().replica;
  return replica == nullptr || replica->phase == Phase::independent;
}

/// Guards what only the caller of a parallel apply may do, whatever the phase.
inline void refuse_inside_replica(const char* operation, const char* cure) {
  if (context().replica != nullptr) fail(operation, ": called inside a replica; ", cure);
}

/// Returns the device on which a new tensor is made unless the caller names one.
inline Device default_device() {
  const Replica* replica = context().replica;
  return replica != nullptr ? replica->device : Device();
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/replica/context-inl.hpp"
#endif
