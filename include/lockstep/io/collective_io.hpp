#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/io/seal.hpp"
#include "lockstep/nn/inventory.hpp"

namespace lockstep::detail::io {

/// One save or load, which all processes make together if a wrapper with a group holds any of its
/// tensors. It succeeds on all of them or throws on all.
class CollectiveIo {
 public:
  explicit CollectiveIo(const char* operation) : operation_(operation) {}

  void include(const Inventory& inventory) {
    for (const Inventory::TensorEntry& entry : inventory.tensors) {
      const ReplicaGroup group = replica_group_of(*entry.handle);
      if (!group.spans_processes()) continue;
      if (group_.spans_processes() && group_.process_group() != group.process_group()) {
        fail<CheckpointError>("its parts belong to different groups of processes; give each group ",
                              "a file of its own");
      }
      group_ = group;
      devices_.insert(group.devices().begin(), group.devices().end());
    }
  }

  /// Waits for every process's GPUs, and then runs `work` on the first process only. The wait makes
  /// any abort show first, since another process may have ended that collective with stale data.
  /// `gather`, if it is given, runs before `work` and on every process. It may fill `fetches` with
  /// functions that all processes must call together, and which `work` then calls through `fetch`.
  void write(const std::function<void()>& work, const std::function<void()>& gather = {}) const {
    group_.reporting_failure([&] {
      for (const Device device : devices_) queue_of(device).synchronize();
    });
    read([&] {
      if (gather) gather();
      if (group_.rank_offset() == 0) work();
      if (fetches.empty()) return;
      for (std::int64_t index = 0; (index = first_process_choice(-1)) >= 0;) fetches.at(index)();
    });
  }

  Array fetch(std::size_t index) const {
    first_process_choice(static_cast<std::int64_t>(index));
    return fetches[index]();
  }

  /// Runs `work` on every process.
  void read(const std::function<void()>& work) const {
    if (!group_.spans_processes()) return work();
    try {
      group_.process_rendezvous({RendezvousKind::file_begin, operation_});
      group_.reporting_failure(work);
      group_.process_rendezvous({RendezvousKind::file_end, concat("the end of ", operation_)});
    } catch (const GroupError& error) {
      throw CheckpointError(error.what());
    }
  }

  std::size_t rank() const {
    return group_.spans_processes() ? static_cast<std::size_t>(group_.process_group()->rank()) : 0;
  }

  /// Returns every process's random state. Call it inside `read`, or the `gather` of `write`.
  std::vector<RandomState> all_states(RandomState own) const {
    return group_.process_rendezvous({RendezvousKind::all_gather_numbers, "the random states"},
                                     own);
  }

  /// Call between checking a file and the first change, so that a refusal by one process stops all.
  void accept(const Header& header) const {
    if (!group_.spans_processes()) return;
    const std::vector<std::string> sums =
        group_.process_rendezvous({RendezvousKind::file_accepted}, header_checksum(header));
    for (std::size_t process = 1; process < sums.size(); ++process) {
      if (sums[process] == sums.front()) continue;
      fail<GroupError>("processes 0 and ", process, " found different files; keep it on a file ",
                       "system that all machines share");
    }
  }

  std::vector<std::function<Array()>> fetches;

 private:
  std::int64_t first_process_choice(std::int64_t own) const {
    const std::string text = concat("a save of ", fetches.size(), " arrays of sharded state");
    return group_.process_rendezvous({RendezvousKind::optimizer_state, text}, own).front();
  }

  const char* operation_;
  ReplicaGroup group_;
  std::set<Device> devices_;  ///< The devices of the wrappers that span processes.
};

}  // namespace lockstep::detail::io
