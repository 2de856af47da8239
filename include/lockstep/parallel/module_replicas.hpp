#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// The parameters and buffers of a wrapped module, each with a copy on every replica.
class ModuleReplicas {
 public:
  ModuleReplicas(const ReplicaGroup& group, std::size_t bucket_bytes)
      : group_(group), bucket_bytes_(bucket_bytes) {}

  /// Replicates the tensors of the first replica's module, and lets go of any that it no longer
  /// has. New ones are moved to the first device and broadcast from there.
  void adopt(const Inventory& first);
  /// Returns what `copy_module` needs to make one rank's module. It refuses a tensor that the
  /// module holds but does not list.
  static Substitution copies_on(int rank, const Inventory& first);
  /// Points another replica's module at its copies of the first one's tensors.
  static void link(int rank, const Inventory& first, const Inventory& other);

  /// Makes the copies equal if a write through a raw pointer or an abort may have made them differ.
  void refresh() const;
  void broadcast_from_first_process() const;

 private:
  ReplicaGroup group_;
  std::size_t bucket_bytes_;
  std::vector<std::shared_ptr<ReplicatedTensor>> tensors_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/parallel/module_replicas-inl.hpp"
#endif
