#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/distributed/replica_group.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

/// Returns a flat view of some elements of a dense array, counted in the order of their addresses.
inline Array flat_range(const Array& array, std::int64_t offset, std::int64_t count) {
  return narrowed(relabelled(array, array.numel()), 0, offset, count);
}

/// Says which device owns which elements of a parameter under a sharded optimizer: it gets their
/// summed gradients, keeps their state and updates them. Where a device is listed twice, its first
/// replica owns them. A default one stands for a parameter that is not sharded.
struct Ownership {
  ReplicaGroup group{};
  /// The device of communicator rank `i` owns the elements from `bounds[i]` up to `bounds[i + 1]`.
  Numbers bounds{};

  bool is_sharded() const { return !bounds.empty(); }
  bool is_same_as(const Ownership& other) const {
    return group.has_same_replicas(other.group) && bounds == other.bounds;
  }

  /// These three take a local rank.
  std::int64_t offset(int rank) const { return bounds[group.mesh().communicator_rank(rank)]; }
  std::int64_t count(int rank) const {
    if (group.mesh().leader_of(rank) != rank) return 0;
    return bounds[group.mesh().communicator_rank(rank) + 1] - offset(rank);
  }
  Array owned(const Array& copy, int rank) const {
    return flat_range(copy, offset(rank), count(rank));
  }

  /// Appends what `DeviceMesh::all_gather_pieces` needs to bring every owner's elements to all the
  /// `copies`, which are by local rank.
  void add_pieces(std::span<const Array> copies, std::vector<MeshPiece>& pieces) const {
    for (int owner = 0; owner + 1 < std::ssize(bounds); ++owner) {
      const std::int64_t length = bounds[owner + 1] - bounds[owner];
      if (length == 0) continue;
      MeshPiece& piece = pieces.emplace_back(MeshPiece{owner, {}});
      for (const Array& copy : copies)
        piece.buffers.push_back(flat_range(copy, bounds[owner], length));
    }
  }

  /// Brings what this process's other replicas own to the first copy. It needs no communicator, so
  /// it also works after an abort.
  void copy_to_first(std::span<const Array> copies) const {
    for (int rank = 1; rank < group.size(); ++rank) {
      copy_array(owned(copies.front(), rank), owned(copies[rank], rank));
    }
  }
};

}  // namespace lockstep::detail
