#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "lockstep/distributed/replica_group.hpp"
#include "lockstep/replica/parallel_apply.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE const std::vector<Device>& ReplicaGroup::devices() const {
  return mesh_->devices();
}

LOCKSTEP_INLINE int ReplicaGroup::size() const { return mesh_ != nullptr ? mesh_->size() : 1; }

LOCKSTEP_INLINE int ReplicaGroup::world_size() const {
  return mesh_ != nullptr ? mesh_->world_size() : 1;
}

LOCKSTEP_INLINE int ReplicaGroup::device_count() const {
  return mesh_ != nullptr ? static_cast<int>(mesh_->communicator_size()) : 1;
}

LOCKSTEP_INLINE int ReplicaGroup::rank_offset() const {
  return mesh_ != nullptr ? mesh_->rank_offset() : 0;
}

LOCKSTEP_INLINE ProcessGroupImpl* ReplicaGroup::process_group() const {
  return mesh_ != nullptr ? mesh_->process_group() : nullptr;
}

LOCKSTEP_INLINE void ReplicaGroup::for_each_replica(std::function<void(int)> work) const {
  // A launch on a GPU returns sooner than another thread would wake.
  if (mesh_ == nullptr || mesh_->device(0).is_cuda()) {
    for (int rank = 0; rank < size(); ++rank) work(rank);
    return;
  }
  const ActiveRanks active = all_ranks(*mesh_, std::max(timeout_, default_timeout));
  std::make_shared<ParallelApply>(active, Phase::independent)
      ->run([own = std::move(work)](Replica& replica) { own(replica.local_rank); });
}

}  // namespace lockstep::detail
