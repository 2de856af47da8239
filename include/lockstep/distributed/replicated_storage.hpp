#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/distributed/replica_group.hpp"
#include "lockstep/replica/writes.hpp"

namespace lockstep::detail {

struct Ownership;
struct ShardedWrite;

/// One storage on each local rank, all of which hold the same bytes. It observes them, and
/// broadcasts a write to any one to the others.
///
/// Outside a replica the broadcast is queued at once, behind the write. Writes inside replicas wait
/// for `reconcile_writes`. Writes through a raw pointer cannot be seen, so that storage is
/// broadcast before every use.
class LOCKSTEP_VISIBLE ReplicatedStorage final
    : public StorageObserver,
      public std::enable_shared_from_this<ReplicatedStorage> {
 public:
  explicit ReplicatedStorage(const ReplicaGroup& group) : group_(group), blocks_(group.size()) {}

  const ReplicaGroup& group() const { return group_; }
  const std::vector<std::shared_ptr<Storage>>& blocks() const { return blocks_; }
  /// Touches only that rank's entry, so replicas may replace their own storages at the same time.
  void set_block(int rank, const std::shared_ptr<Storage>& block);

  /// Copies the whole storage of local rank `root` to the others.
  void broadcast(int root, CommScope scope) const;
  /// Begins a write to the first copy alone. One broadcast before the next use covers any number
  /// of such writes. All processes must make the same ones.
  void begin_write_to_first();
  /// Makes the copies equal again after an abort, which stops each GPU at another point: one may
  /// have made a write that another skipped. The first copy's values are kept.
  void repair_after_abort();
  /// Call after a sharded optimizer's step has queued its all-gather, or failed to. The step counts
  /// as one write. If an abort voids the all-gather, each device's own elements are still right, so
  /// the first copy can be rebuilt from them. That needs `steps`, the shards' step counts, to show
  /// that all or none took the step. If they differ or `steps` is empty, using the voided weights
  /// throws.
  void note_sharded_write(const Ownership& owners, DType dtype, std::vector<Array> steps,
                          AbortNumber last_abort);

  void on_write(const Storage& storage, std::size_t offset, std::size_t bytes) override;
  void on_expose(const Storage& storage) override;
  void on_replace(const Storage& before, const std::shared_ptr<Storage>& after) override;
  void before_read() override;

  /// Set after a write that is equal within a process but differs between processes, as in
  /// per-process batch norm. The difference costs nothing until `sync_across_processes` ends it.
  std::atomic<bool> differs_by_process{false};

 private:
  void broadcast(int root, std::size_t offset, std::size_t bytes, CommScope scope) const;
  void repair_sharded_write();

  ReplicaGroup group_;
  std::vector<std::shared_ptr<Storage>> blocks_;
  std::atomic<int> exposed_rank_{-1};        ///< The rank whose pointer the user got last, or -1.
  std::atomic<bool> is_first_ahead_{false};  ///< The others lack a write to the first copy.
  /// The copies were known to be equal after this abort.
  AbortNumber last_abort_ = latest_abort();
  std::shared_ptr<ShardedWrite> sharded_write_;  ///< The latest, if it can be repaired.
};

/// Returns null unless `storage` is one of a set of copies.
inline std::shared_ptr<ReplicatedStorage> replicated_storage_of(const Storage& storage) {
  return std::dynamic_pointer_cast<ReplicatedStorage>(storage.observer.lock());
}

/// Does what `ReplicatedStorage::begin_write_to_first` does, for a first copy or a lone storage.
void begin_write_to_first(Storage& first);

/// Makes the copies equal again after the replicas of `apply` have written to their own. For each
/// storage, the replica that wrote most often is the source, so one that had no samples or failed
/// early catches up. No replica may still be running.
void reconcile_writes(ParallelApply& apply, CommScope scope);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/replicated_storage-inl.hpp"
#endif
