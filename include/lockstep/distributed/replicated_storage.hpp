#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/replica/parallel_apply.hpp"
#include "lockstep/replica/void_writes.hpp"

namespace lockstep::detail {

/// Blocks of equal size, one on each rank of a team, that hold the same bytes.
struct ReplicatedStorage : std::enable_shared_from_this<ReplicatedStorage> {
  ReplicatedStorage(DeviceMesh& owner, Seconds limit)
      : mesh(owner), timeout(limit), blocks(owner.size()) {}

  /// Touches only that rank's entry, so replicas may replace their own blocks at the same time.
  void set(int rank, const std::shared_ptr<Storage>& block) {
    if (blocks[rank] != nullptr) blocks[rank]->mirrors.reset();
    blocks[rank] = block;
    block->mirrors = weak_from_this();
    block->mirror_rank = rank;
  }

  void broadcast(int root, std::size_t offset, std::size_t bytes, CommScope scope) const {
    if (mesh.process_group() != nullptr && scope == CommScope::world) {
      mesh.process_rendezvous(concat("a write of ", bytes, " bytes to '", blocks[root]->label, "'"),
                              {}, timeout);
    }
    std::vector<Array> spans;
    spans.reserve(blocks.size());
    for (const std::shared_ptr<Storage>& block : blocks) {
      void* start = static_cast<std::byte*>(block->data()) + offset;
      spans.push_back({{start, DType::uint8, bytes, 1}, block});
    }
    if (!mesh.device(0).is_cuda()) return mesh.broadcast(spans, root, timeout, scope);
    // The other copies become as sound as the root's. The first is the one that is saved and that
    // `repair` trusts, so it also remembers that its values come through this broadcast.
    if (bytes == blocks[root]->bytes() || has_void_write(*blocks[root])) {
      const std::optional<DependentWrite> write = blocks[root]->dependent_write;
      for (const std::shared_ptr<Storage>& block : blocks) block->dependent_write = write;
    }
    if (root == 0) return mesh.broadcast(spans, root, timeout, scope);
    const AbortNumber before = last_known_abort(mesh.device(0));
    try {
      mesh.broadcast(spans, root, timeout, scope);
    } catch (...) {
      note_dependent_write(*blocks.front(), before);
      throw;
    }
    note_dependent_write(*blocks.front(), before);
  }
  void broadcast(int root, CommScope scope) const {
    broadcast(root, 0, blocks[root]->bytes(), scope);
  }

  /// Catches up with whatever was written through a raw pointer. Other processes cannot know of it.
  void refresh() const {
    if (const int root = exposed_rank.load(std::memory_order_relaxed); root >= 0) {
      broadcast(root, CommScope::process);
    }
  }

  /// An abort stops each GPU at another point, so one may have made a write that another skipped.
  /// The first copy stands. A group is broken for good by then, and has nothing to repair.
  void repair() {
    const AbortNumber now = latest_abort();
    if (now == last_abort) return;
    refuse_void_write(*blocks.front());
    if (mesh.process_group() == nullptr && queue_of(mesh.device(0)).void_from(last_abort)) {
      broadcast(0, CommScope::process);
    }
    last_abort = now;
  }

  DeviceMesh& mesh;
  Seconds timeout;
  std::vector<std::shared_ptr<Storage>> blocks;
  std::atomic<int> exposed_rank{-1};  ///< Whose pointer was handed out, outside a replica.
  std::atomic<bool> differs_by_process{false};  ///< See `note_process_write`.
  AbortNumber last_abort = latest_abort();      ///< The copies were known to agree after this one.
};

/// Follows every write in place, which `Storage::begin_write` precedes. Outside a replica the other
/// copies get it at once; inside one, when the call ends. `is_uniform` vouches that all replicas
/// that make this write leave the same bits, which saves the broadcast when all do, and that the
/// write is skipped after an abort.
inline void end_write(const Array& written, bool is_uniform = false) {
  std::shared_ptr<ReplicatedStorage> mirrors = written.storage->mirrors.lock();
  if (mirrors == nullptr || written.numel() == 0) return;
  if (Replica* replica = context().replica) {
    replica->writes.push_back({std::move(mirrors), is_uniform});
    return;
  }
  for (const std::shared_ptr<Storage>& block : mirrors->blocks) {
    if (block != written.storage) block->begin_write();
  }
  const auto offset = written.as<std::byte>() - static_cast<std::byte*>(written.storage->data());
  mirrors->broadcast(written.storage->mirror_rank, offset, extent_bytes(written), CommScope::world);
}

/// Copies values from any device, layout and type into `to`, and into its copies on all replicas.
inline void overwrite(const Array& to, const Array& from) {
  to.storage->begin_write();
  copy_array(to, from);
  note_overwritten(to);
  if (from.device().is_cuda()) note_dependent_write(*to.storage);
  end_write(to);
}

/// Precedes handing out a pointer to the array's memory.
inline void expose(const Array& array) {
  array.storage->expose();
  if (context().replica != nullptr) return;
  if (const std::shared_ptr<ReplicatedStorage> mirrors = array.storage->mirrors.lock()) {
    mirrors->exposed_rank = array.storage->mirror_rank;
    for (const std::shared_ptr<Storage>& block : mirrors->blocks) block->expose();
  }
}

/// Makes the copies agree again after replicas wrote to their own. The one that wrote most often
/// is taken, so those that sat out or failed early catch up.
inline void reconcile(const std::vector<Replica*>& replicas, CommScope scope) {
  struct Tally {
    ReplicatedStorage* mirrors;
    std::vector<int> writes;
    bool is_uniform;
  };
  std::vector<Tally> tallies;  // In the order of first writes, which is the same in every run.
  std::map<const ReplicatedStorage*, std::size_t> places;
  for (const Replica* replica : replicas) {
    for (const ReplicatedWrite& write : replica->writes) {
      ReplicatedStorage* mirrors = write.mirrors.get();
      if (&mirrors->mesh != replica->active->mesh) continue;
      const auto [place, is_new] = places.try_emplace(mirrors, tallies.size());
      if (is_new) tallies.push_back({mirrors, std::vector<int>(mirrors->blocks.size()), true});
      Tally& tally = tallies[place->second];
      ++tally.writes[replica->local_rank];
      tally.is_uniform = tally.is_uniform && write.is_uniform;
    }
  }
  for (const Tally& tally : tallies) {
    const auto most = std::max_element(tally.writes.begin(), tally.writes.end());
    const bool all_wrote = *std::min_element(tally.writes.begin(), tally.writes.end()) == *most;
    if (all_wrote && tally.is_uniform) continue;
    const auto root = static_cast<int>(most - tally.writes.begin());
    tally.mirrors->broadcast(root, tally.is_uniform ? CommScope::process : scope);
  }
  for (Replica* replica : replicas) replica->writes.clear();
}

}  // namespace lockstep::detail
