#pragma once

#include <algorithm>
#include <vector>

#include "lockstep/optim/param_state.hpp"
#include "lockstep/optim/update_method.hpp"

namespace lockstep::detail {

/// While this lives, what the thread allocates counts as optimizer state. At its end, so does all
/// of the parameter's state, whose purpose changes when the parameter is wrapped or unwrapped.
class [[nodiscard]] AllocatingState {
 public:
  AllocatingState(const ParamState& member, const UpdateMethod& method, bool is_sharded)
      : member_(member), scope_(allocation_purpose(), purpose_of(member, method, is_sharded)) {}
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
  /// Returns the purpose of the parameter's state. If that is or could be sharded, this also sets
  /// each device's `sharding_ratio`, from which an out-of-memory error estimates what sharding
  /// saves. The ratio doubles for a device that is listed twice, since it holds two whole copies
  /// but only one shard.
  static Purpose purpose_of(const ParamState& member, const UpdateMethod& method, bool is_sharded) {
    const ReplicaGroup group = replica_group_of(member.parameter);
    if (group.world_size() == 1 || !method.is_elementwise()) return Purpose::state;
    const std::vector<Device>& devices = group.devices();
    const int owners = group.device_count();
    for (const Device device : devices) {
      queue_of(device).holdings()->sharding_ratio =
          static_cast<int>(owners * std::ranges::count(devices, device));
    }
    return is_sharded ? Purpose::sharded_state : Purpose::replicated_state;
  }

  const ParamState& member_;
  Scoped<Purpose> scope_;
};

}  // namespace lockstep::detail
