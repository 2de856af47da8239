#pragma once

#include <utility>
#include <vector>

#include "lockstep/distributed/ownership.hpp"
#include "lockstep/distributed/replicated_tensor.hpp"

namespace lockstep::detail {

/// The all-gather that ends a sharded step, for the parameters of one mesh. It works in place, from
/// each owner's copy of a weight straight into the other copies, so it needs no buffer. It does
/// nothing if no parameter was added.
class WeightGather {
 public:
  /// `copies` and `steps`, the shards' counts of their steps, are by local rank.
  void add(const Ownership& owners, const std::vector<Var>& copies, std::vector<Array> steps) {
    group_ = owners.group;
    Entry& entry = entries_.emplace_back(Entry{owners, {}, std::move(steps)});
    for (const Var& copy : copies) entry.copies.push_back(copy.array());
    owners.add_pieces(entry.copies, pieces_);
  }

  bool is_empty() const { return entries_.empty(); }

  /// Call before the updates are queued.
  void begin() {
    if (!entries_.empty()) last_abort_ = last_known_abort(group_.devices().front());
  }

  /// CPU devices of one process need no collective: each replica's thread stores what it has just
  /// updated in the other copies, while that is in its cache.
  void after_update(int rank) const {
    if (entries_.empty() || !shares_memory() || group_.mesh().leader_of(rank) != rank) return;
    const Span span("all_gather", group_.devices()[rank], rank);
    for (const auto& [root, buffers] : pieces_) {
      if (root != group_.mesh().communicator_rank(rank)) continue;
      for (const Array& buffer : buffers) {
        if (&buffer != &buffers[rank]) copy_array(buffer, buffers[rank]);
      }
    }
  }

  /// `is_repairable` says that an abort makes the update's kernels leave their shards alone.
  void run(bool is_repairable) {
    if (entries_.empty()) return;
    try {
      if (!shares_memory()) group_.mesh().all_gather_pieces(pieces_, group_.timeout());
    } catch (...) {
      note_writes(is_repairable);
      throw;
    }
    note_writes(is_repairable);
    // A worker thread may hold this object for a moment after the step has returned.
    pieces_.clear();
    entries_.clear();
  }

  /// Call in place of `run` if an update has thrown. The first copy gets the shards of this
  /// process's other owners, whether or not they were updated, and is broadcast to the other copies
  /// before their next use.
  void abandon() const {
    for (const auto& [owners, copies, steps] : entries_) {
      owners.copy_to_first(copies);
      begin_write_to_first(*copies.front().storage);
    }
    note_writes(false);
  }

 private:
  struct Entry {
    Ownership owners;
    std::vector<Array> copies;
    std::vector<Array> steps;
  };

  bool shares_memory() const {
    return group_.devices().front().is_cpu() && !group_.spans_processes();
  }

  void note_writes(bool is_repairable) const {
    for (const auto& [owners, copies, steps] : entries_) {
      if (!copies.front().device().is_cuda()) return;
      replicated_storage_of(*copies.front().storage)
          ->note_sharded_write(owners, copies.front().dtype,
                               is_repairable ? steps : std::vector<Array>(), last_abort_);
    }
  }

  ReplicaGroup group_;
  std::vector<Entry> entries_;
  std::vector<MeshPiece> pieces_;
  AbortNumber last_abort_ = 0;
};

}  // namespace lockstep::detail
