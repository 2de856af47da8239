#pragma once

#include <algorithm>
#include <vector>

#include "lockstep/optim/param_state.hpp"

namespace lockstep::detail {

/// While this lives, what the thread allocates counts as optimizer state. At its end, so does all
/// of the parameter's state, whose purpose changes when the parameter is wrapped or unwrapped.
class [[nodiscard]] AllocatingState {
 public:
  AllocatingState(const ParamState& member, bool could_be_sharded)
      : member_(member), scope_(allocation_purpose(), purpose_of(member, could_be_sharded)) {}
  AllocatingState(const AllocatingState&) = delete;
  AllocatingState& operator=(const AllocatingState&) = delete;
  ~AllocatingState() {
    const auto count = [](const Array& array) {
      if (array.defined()) array.storage->account().set_purpose(allocation_purpose());
    };
    for (const ShardState& shard : member_.shards) {
      count(shard.steps);
      count(shard.master);
      for (const Array& array : shard.arrays) count(array);
    }
  }

 private:
  /// For replicated state, this also tells the devices how many replicas could share it.
  static Purpose purpose_of(const ParamState& member, bool could_be_sharded) {
    const ReplicaGroup group = replica_group_of(member.parameter);
    if (!group.is_replicated() || !could_be_sharded) return Purpose::state;
    const std::vector<Device>& devices = group.devices();
    const bool is_one_device = std::ranges::count(devices, devices.front()) == std::ssize(devices);
    if (is_one_device && !group.spans_processes()) return Purpose::state;
    for (const Device device : devices) {
      queue_of(device).holdings()->replicas = group.world_size();
    }
    return Purpose::replicated_state;
  }

  const ParamState& member_;
  Scoped<Purpose> scope_;
};

}  // namespace lockstep::detail
