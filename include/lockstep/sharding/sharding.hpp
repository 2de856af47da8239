#pragma once

#include <cstdint>

#include "lockstep/replica/context.hpp"

// This folder holds the rules that keep N devices equal to one. It never communicates.
//
// Inside a replica every tensor has a `Sharding`. Before an operation computes, it passes its
// operands' `TensorSpec`s to a rule, which returns the result's sharding, or throws if the result
// would depend on how the batch is split. rules.hpp covers the common kinds of operation, and
// reduction.hpp, reshape.hpp and matmul.hpp cover those that can move or remove the sharded
// dimension. The indices along that dimension are called rows.
namespace lockstep::detail {

/// How a tensor inside a replica relates to the tensor that one device would have in its place.
struct Sharding {
  enum Kind : std::uint8_t {
    replicate,  ///< It is equal on all replicas.
    shard,      ///< It is this replica's slice, along `dim`, of one device's tensor.
    local,      ///< It is this replica's own value, and is meant to be.
    partial,    ///< It is this replica's term of a sum over the replicas.
    mixed,      ///< It depends on the split, and so has no counterpart on one device.
  };

  Kind kind = replicate;
  /// The sharded dimension. A partial or mixed tensor keeps that of its source, for error messages.
  int dim = 0;
  /// Whether every sample has equally many rows. A shard's offset in the whole tensor then follows
  /// from the local batch, with no communication.
  bool is_regular = true;
  /// Set outside a replica, when `whole` or `along` has said how to scatter this tensor.
  bool is_explicit = false;
  /// Whether a replicated tensor was expanded to the shard's size. All its rows are equal, so it
  /// may be combined with a sharded one.
  bool is_expanded = false;
  /// The operation that made the tensor partial or mixed.
  const char* cause = "";
  /// If `cause` mixed a partial sum, this is the operation that made that sum.
  const char* summed_by = nullptr;
  /// Replaces the usual advice in an error about a mixed tensor.
  const char* cure = nullptr;

  bool is_per_shard() const { return kind != replicate; }
  Sharding moved_to(int new_dim) const {
    Sharding sharding = *this;
    if (kind == shard) sharding.dim = new_dim;
    return sharding;
  }
  /// Returns the sharding that results when `operation` combines a shard's rows with each other,
  /// or needs the whole of a partial sum. That is no error until the result is used or returned.
  Sharding mixed_by(const char* operation, const char* advice = nullptr) const {
    return {.kind = mixed,
            .dim = dim,
            .cause = operation,
            .summed_by = kind == partial ? cause : nullptr,
            .cure = advice};
  }
};

/// Whether sharding rules apply on this thread now. If not, results get the default sharding.
inline bool tracks_sharding() {
  return context().composite == nullptr && sharded_replica() != nullptr;
}

/// Returns the sharding of a new tensor. It is local, since each replica may have passed its own
/// sizes or values.
inline Sharding creation_sharding() {
  return tracks_sharding() ? Sharding{.kind = Sharding::local} : Sharding{};
}

/// Whether a sum over the whole batch of a tensor with this sharding needs the other replicas.
inline bool needs_collective(const Sharding& sharding) {
  const Replica* replica = sharded_replica();
  return replica != nullptr && replica->has_peers() && sharding.is_per_shard();
}

}  // namespace lockstep::detail
