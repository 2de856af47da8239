#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/replica/context.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::detail {

/// All replicas that hold a tensor, in this process and in others, and the deadline for waiting on
/// them. It is how optimizers and files reach them. A default one is the caller alone.
class ReplicaGroup {
 public:
  ReplicaGroup() = default;
  ReplicaGroup(DeviceMesh& mesh, Seconds timeout) : mesh_(&mesh), timeout_(timeout) {}

  bool is_replicated() const { return mesh_ != nullptr; }
  /// These two need `is_replicated`.
  DeviceMesh& mesh() const { return *mesh_; }
  const std::vector<Device>& devices() const;

  Seconds timeout() const { return timeout_; }
  /// The number of replicas in this process.
  int size() const;
  /// The number of replicas in all processes.
  int world_size() const;
  /// The number of distinct devices in all processes.
  int device_count() const;
  /// The global rank of this process's first replica.
  int rank_offset() const;
  /// Returns null unless other processes take part.
  ProcessGroupImpl* process_group() const;
  bool spans_processes() const { return process_group() != nullptr; }
  bool has_same_replicas(const ReplicaGroup& other) const { return mesh_ == other.mesh_; }

  template <Payload T = std::string>
  std::vector<T> process_rendezvous(const CollectiveFingerprint& fingerprint, T own = {}) const {
    return detail::process_rendezvous(process_group(), fingerprint, timeout_, std::move(own));
  }

  template <class Work>
  decltype(auto) reporting_failure(const Work& work) const {
    return detail::reporting_failure(process_group(), timeout_, work);
  }

  /// Calls `work(local_rank)` for each replica of this process. `work` may use no collective, and
  /// must own what it uses, since a thread that misses the deadline goes on running it.
  void for_each_replica(std::function<void(int)> work) const;

 private:
  DeviceMesh* mesh_ = nullptr;
  Seconds timeout_{};
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/replica_group-inl.hpp"
#endif
