#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/core/overlap.hpp"
#include "lockstep/ops/assignment.hpp"
#include "lockstep/replica/writes.hpp"

namespace lockstep::detail {

/// Copies a replica's writes to its shard back to the caller's argument. An unwrapped module that
/// writes to its argument changes the caller's tensor, and a shard on another device must do the
/// same.
class WriteBack {
 public:
  void note_argument(const Array& whole) {
    arguments_.push_back({whole, whole.storage->version()});
  }

  void note_shard(const Array& source, const Array& shard) {
    if (shard.storage == source.storage || repeating_dim(source) >= 0) return;
    copies_.push_back({{source, source.storage->version()}, {shard, shard.storage->version()}});
  }

  /// A replica must not change the caller's graph. So `apply` does, after the call, if a write to
  /// the shard had a gradient.
  void note_graph(const Var& source, const Var& shard, bool is_process_rows) {
    if (!modes().record_graph || repeating_dim(source.array()) >= 0) return;
    graphs_.push_back({source, shard, is_process_rows});
  }

  void apply() const {
    for (const auto& [source, shard, is_process_rows] : graphs_) {
      // A result may be a view of the shard, but a write to it could not reach the source's graph.
      if (shard.array().storage == source.array().storage) {
        shard->why_unwritable = "an argument of the parallel call that returned it";
      }
      if (shard->graph_writes == 0) continue;
      record_assignment("DataParallel", source, shard);
      if (is_process_rows) source.root()->node->boundary = Boundary::gather;
    }
    for (const auto& [source, copy] : copies_) {
      if (!copy.is_written()) continue;
      // `begin_write` raises the storage's version, so it is left out if the call has raised that
      // already. A replica whose shard is a view of the argument may have written to it and then
      // saved it for backward, which would take a newer version to mean that the saved value had
      // changed.
      if (!source.is_written()) source.array.storage->begin_write();
      copy_array(source.array, copy.array);
      note_dependent_write(*source.array.storage);
      end_write(source.array);
    }
    refuse_aliased_writes();
  }

 private:
  struct Watched {
    Array array;
    std::uint64_t version;

    bool is_written() const { return array.storage->version() != version; }
  };
  struct CopiedShard {
    Watched source;
    Watched copy;
  };
  struct ShardInGraph {
    Var source;
    Var shard;
    bool is_process_rows;
  };

  /// Two overlapping arguments see each other's writes on one device, but their copies would not.
  void refuse_aliased_writes() const {
    for (auto a = arguments_.begin(); a != arguments_.end(); ++a) {
      const auto overlaps = [&](const Watched& b) {
        return b.array.storage == a->array.storage && may_overlap(a->array, b.array);
      };
      if (!a->is_written() || std::none_of(arguments_.begin(), a, overlaps)) continue;
      fail("DataParallel: an argument of shape ", a->array.shape,
           " shares memory with another, and the call wrote to it in place, which would depend on "
           "the devices; pass a clone(), or compute a new tensor, as in x = x / 2");
    }
  }

  std::vector<Watched> arguments_;
  std::vector<CopiedShard> copies_;
  std::vector<ShardInGraph> graphs_;
};

}  // namespace lockstep::detail
