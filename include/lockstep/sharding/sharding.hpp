#pragma once

#include <cstdint>

#include "lockstep/replica/context.hpp"

namespace lockstep::detail {

/// How a tensor inside a replica relates to the batch.
struct Sharding {
  enum Kind : std::uint8_t {
    replicate,  ///< The same on every replica.
    shard,      ///< This replica's stretch, along `dim`, of the tensor that one device would have.
    local,      ///< This replica's own value, by intent.
    partial,    ///< This replica's term of a sum over the replicas.
    mixed,      ///< Depends on the split, and so has no counterpart on one device.
  };

  Kind kind = replicate;
  /// For rows. For partial and mixed, the dimension that held the rows.
  int dim = 0;
  /// For rows: every sample of the batch has equally many, so their place is known without asking.
  bool is_regular = true;
  /// Outside a replica: `whole` or `along` has said how to pass this tensor in.
  bool is_marked = false;
  /// For shared: it comes from an `expand` to this shard's size, and so may meet the rows.
  bool is_stretched = false;
  /// For partial and mixed: the operation that made it so.
  const char* cause = "";
  /// For mixed: the operation that made the partial sum that `cause` then misused, if one did.
  const char* summed_by = nullptr;
  /// For mixed: advice that `cause` has of its own.
  const char* cure = nullptr;

  bool is_per_shard() const { return kind != replicate; }
  Sharding moved_to(int new_dim) const {
    Sharding sharding = *this;
    if (kind == shard) sharding.dim = new_dim;
    return sharding;
  }
  /// For rows or a partial sum.
  Sharding mixed_by(const char* operation, const char* advice = nullptr) const {
    return {.kind = mixed,
            .dim = dim,
            .cause = operation,
            .summed_by = kind == partial ? cause : nullptr,
            .cure = advice};
  }
};

/// Whether operations derive and check tags here. Where they do not, results are tagged shared.
inline bool tracks_sharding() {
  return context().composite == nullptr && sharded_replica() != nullptr;
}

/// The tag of a tensor made from nothing.
inline Sharding creation_sharding() {
  return tracks_sharding() ? Sharding{.kind = Sharding::local} : Sharding{};
}

/// Whether a sum over the whole batch of a tensor with this tag needs the other replicas.
inline bool needs_collective(const Sharding& sharding) {
  const Replica* replica = sharded_replica();
  return replica != nullptr && replica->has_peers() && sharding.is_per_shard();
}

}  // namespace lockstep::detail
