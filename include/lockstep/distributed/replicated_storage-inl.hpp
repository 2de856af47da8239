#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/distributed/ownership.hpp"
#include "lockstep/distributed/replicated_storage.hpp"
#include "lockstep/replica/parallel_apply.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void ReplicatedStorage::set_block(int rank, const std::shared_ptr<Storage>& block) {
  if (blocks_[rank] != nullptr) blocks_[rank]->observer.reset();
  blocks_[rank] = block;
  block->observer = weak_from_this();
  block->observer_index = rank;
}

LOCKSTEP_INLINE void ReplicatedStorage::broadcast(int root, CommScope scope) const {
  broadcast(root, 0, blocks_[root]->bytes(), scope);
}

LOCKSTEP_INLINE void ReplicatedStorage::broadcast(int root, std::size_t offset, std::size_t bytes,
                                                  CommScope scope) const {
  DeviceMesh& mesh = group_.mesh();
  if (group_.spans_processes() && scope == CommScope::world) {
    const std::string text = concat("a write of ", bytes, " bytes to '", blocks_[root]->label, "'");
    group_.process_rendezvous({RendezvousKind::broadcast, text});
  }
  std::vector<Array> buffers;
  buffers.reserve(blocks_.size());
  for (const std::shared_ptr<Storage>& block : blocks_) {
    void* start = static_cast<std::byte*>(block->data()) + offset;
    buffers.push_back({{start, DType::uint8, bytes, 1}, block});
  }
  const auto issue = [&] { mesh.broadcast(buffers, root, group_.timeout(), scope); };
  if (!mesh.device(0).is_cuda()) return issue();

  // An abort that voids the root's values voids the copies that are made of them.
  if (bytes == blocks_[root]->bytes() || has_void_write(*blocks_[root])) {
    const std::optional<DependentWrite> write = blocks_[root]->dependent_write;
    for (const std::shared_ptr<Storage>& block : blocks_) block->dependent_write = write;
  }
  if (root == 0) return issue();
  // The first copy is the one that is saved and that a repair trusts, so it must also record that
  // its values now depend on this broadcast, whether or not that succeeds.
  const AbortNumber before = last_known_abort(mesh.device(0));
  try {
    issue();
  } catch (...) {
    note_dependent_write(*blocks_.front(), before);
    throw;
  }
  note_dependent_write(*blocks_.front(), before);
}

LOCKSTEP_INLINE void ReplicatedStorage::begin_write_to_first() {
  for (const std::shared_ptr<Storage>& block : blocks_) block->begin_write();
  is_first_ahead_ = true;
}

LOCKSTEP_INLINE void begin_write_to_first(Storage& first) {
  const std::shared_ptr<ReplicatedStorage> copies = replicated_storage_of(first);
  return copies != nullptr ? copies->begin_write_to_first() : first.begin_write();
}

LOCKSTEP_INLINE void ReplicatedStorage::repair_after_abort() {
  const AbortNumber now = latest_abort();
  if (now == last_abort_) return;
  refuse_void_write(*blocks_.front());
  // An abort breaks a process group for good, so there is nothing to repair across processes.
  if (!group_.spans_processes() && queue_of(group_.devices().front()).void_from(last_abort_)) {
    broadcast(0, CommScope::process);
  }
  last_abort_ = now;
}

struct ShardedWrite {
  Ownership owners;
  DType dtype;
  std::vector<Array> steps;
  std::uint64_t version;  ///< The first copy's, after the write.
  /// The last write before an unbroken series of sharded steps. Nothing can repair that one.
  std::optional<DependentWrite> earlier;
};

LOCKSTEP_INLINE void ReplicatedStorage::note_sharded_write(const Ownership& owners, DType dtype,
                                                           std::vector<Array> steps,
                                                           AbortNumber last_abort) {
  Storage& first = *blocks_.front();
  const std::shared_ptr<ShardedWrite> last = std::move(sharded_write_);
  if (!steps.empty() && !group_.spans_processes() && !first.is_exposed()) {
    const bool continues =
        last != nullptr && last->version + 1 == first.version() && last->owners.is_same_as(owners);
    const std::optional<DependentWrite> earlier = continues ? last->earlier : first.dependent_write;
    sharded_write_ = std::make_shared<ShardedWrite>(
        ShardedWrite{owners, dtype, std::move(steps), first.version(), earlier});
  }
  note_dependent_write(first, last_abort);
}

/// Where this cannot repair the first copy, the void write stays on its record.
LOCKSTEP_INLINE void ReplicatedStorage::repair_sharded_write() {
  Storage& first = *blocks_.front();
  if (sharded_write_->version != first.version() || first.is_exposed()) return;
  std::set<std::int64_t> counts;
  for (const Array& steps : sharded_write_->steps) {
    std::int64_t count = 0;
    steps.queue().download(&count, steps.data, sizeof count);
    counts.insert(count);
  }
  if (counts.size() > 1) return;
  const Ownership& owners = sharded_write_->owners;
  std::vector<Array> copies;
  copies.reserve(blocks_.size());
  for (const std::shared_ptr<Storage>& block : blocks_) {
    copies.push_back({{block->data(), sharded_write_->dtype, owners.bounds.back(), 1}, block});
  }
  owners.copy_to_first(copies);
  first.dependent_write = sharded_write_->earlier;
  sharded_write_ = nullptr;
}

LOCKSTEP_INLINE void ReplicatedStorage::on_write(const Storage& storage, std::size_t offset,
                                                 std::size_t bytes) {
  for (const std::shared_ptr<Storage>& block : blocks_) {
    if (block.get() != &storage) block->begin_write();
  }
  broadcast(storage.observer_index, offset, bytes, CommScope::world);
}

LOCKSTEP_INLINE void ReplicatedStorage::on_expose(const Storage& storage) {
  exposed_rank_ = storage.observer_index;
  for (const std::shared_ptr<Storage>& block : blocks_) block->expose();
}

LOCKSTEP_INLINE void ReplicatedStorage::on_replace(const Storage& before,
                                                   const std::shared_ptr<Storage>& after) {
  set_block(before.observer_index, after);
}

LOCKSTEP_INLINE void ReplicatedStorage::before_read() {
  if (sharded_write_ != nullptr && has_void_write(*blocks_.front())) repair_sharded_write();
  if (is_first_ahead_.load(std::memory_order_relaxed)) {
    broadcast(0, CommScope::process);
    is_first_ahead_ = false;
  }
  // Other processes cannot know of the pointer, so they would not join this broadcast.
  const int root = exposed_rank_.load(std::memory_order_relaxed);
  if (root >= 0) broadcast(root, CommScope::process);
}

LOCKSTEP_INLINE void reconcile_writes(ParallelApply& apply, CommScope scope) {
  struct WriteCounts {
    const ReplicatedStorage* storage;
    std::vector<int> by_rank;
    bool is_uniform;
  };
  const ActiveRanks& active = apply.active();
  // This is in the order of first writes, which is the same in every run.
  std::vector<WriteCounts> written;
  std::map<const ReplicatedStorage*, std::size_t> indices;
  for (const int rank : active.ranks) {
    for (const DeferredWrite& write : apply.replica(rank).writes) {
      const auto* storage = dynamic_cast<const ReplicatedStorage*>(write.observer.get());
      if (storage == nullptr || &storage->group().mesh() != active.mesh) continue;
      const auto [entry, is_new] = indices.try_emplace(storage, written.size());
      if (is_new) written.push_back({storage, std::vector<int>(active.mesh->size()), true});
      WriteCounts& counts = written[entry->second];
      ++counts.by_rank[rank];
      counts.is_uniform = counts.is_uniform && write.is_uniform;
    }
  }
  for (const auto& [storage, by_rank, is_uniform] : written) {
    const auto most = std::ranges::max_element(by_rank);
    if (is_uniform && std::ranges::min(by_rank) == *most) continue;
    storage->broadcast(static_cast<int>(most - by_rank.begin()),
                       is_uniform ? CommScope::process : scope);
  }
  for (const int rank : active.ranks) apply.replica(rank).writes.clear();
}

}  // namespace lockstep::detail
