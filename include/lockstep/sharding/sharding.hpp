#pragma once

#include <cstdint>

#include "lockstep/replica/context.hpp"

// This folder holds the rules that keep N devices equal to one. It never communicates.
//
// Inside a replica every tensor has a `Sharding`. Before an operation computes, it passes its
// operands' `TensorSpec`s to a rule, which returns the result's sharding. A result that depends on
// how the batch is split is usually marked as mixed, and the error comes when it is combined with
// rows, given to a collective or returned. Where a correct program could look the same, it only
// warns.
//
// rules.hpp covers the common kinds of operation. reduction.hpp, reshape.hpp, matmul.hpp and
// joining.hpp cover those that can move or remove the sharded dimension, whose indices are called
// rows. without_rows.hpp combines operands that have none. shared.hpp watches the tensors that are
// taken to be equal on all replicas, and writes.hpp follows a write to the other views of its
// memory.
namespace lockstep::detail {

/// How a tensor inside a replica relates to the tensor that one device would have in its place.
struct Sharding {
  /// Among operands without rows, the result takes the kind that comes last here.
  enum Kind : std::uint8_t {
    replicate,  ///< It is equal on all replicas.
    /// It was made from host values, and perhaps replicated tensors. It is equal on all replicas
    /// if those values are, which `hash` tells. A collective treats it as the replica's own.
    constant,
    sample,   ///< It belongs to one sample, as an element of a vector argument does.
    local,    ///< It is this replica's own value, and is meant to be.
    shard,    ///< It is this replica's slice, along `dim`, of one device's tensor.
    partial,  ///< It is this replica's term of a sum over the replicas.
    mixed,    ///< It depends on the split, and so has no counterpart on one device.
  };

  Kind kind = replicate;
  /// The sharded dimension. A partial or mixed tensor keeps that of its source, for error messages.
  int dim = 0;
  /// Whether every sample has equally many rows. A shard's offset in the whole tensor then follows
  /// from the local batch, with no communication.
  bool is_regular = true;
  /// Set outside a replica, when `whole` or `along` has said how to scatter this tensor.
  bool is_explicit = false;
  /// Whether the tensor was made outside the replicas, and is neither an argument nor the module's.
  /// It then stays on its one device.
  bool is_captured = false;
  /// Whether the rows, or the sum, were put together from samples or by writes. A program may know
  /// more about those than the rules do, so a collective on a mixed result only warns.
  bool is_inferred = false;

  /// Whether a shared tensor was made, as by `expand` or `ones`, with a dimension as long as this
  /// replica's number of samples or rows. That dimension may be meant as the rows, in which case
  /// the tensor depends on the split, or it may have that size by chance.
  bool is_expanded = false;
  /// Whether all elements are zero, so that adding the tensor on every replica does no harm.
  bool is_zero = false;
  /// Whether a shared tensor was made from a sum or an all-gather over the replicas, or from a mean
  /// over rows. It then describes the whole batch, and is not taken for one sample's term of a sum.
  bool is_whole_batch = false;
  /// Whether a replicated tensor comes from a mean over tensors that are not known to hold rows.
  bool is_mean_of_local = false;
  /// Whether the tensor is a running sum: it began as zeros, and has only been added to or scaled.
  bool is_total = false;
  /// Whether a term that may be the same on all replicas was added. A sum over the replicas would
  /// count it once for each.
  bool has_shared_term = false;

  /// The rows are this many equal stretches, as `cat` along them makes. One device's tensor has the
  /// first stretch of all replicas, then the second, and so on.
  int stretches = 1;
  /// A sample's position in the local batch, or -1 if nothing is known of it. A slice of joined
  /// samples that may differ in length has `-2 - start`, where `start` is its first row. That
  /// identifies no sample, but lets a later join check that the slices are in order.
  int position = -1;
  /// A hash of the host values that a shared tensor was made from. It is 0 for the module's state.
  std::uint64_t hash = 0;

  /// The operation that gave the tensor its kind, or a shared tensor its host values.
  const char* cause = "";
  /// If `cause` mixed a partial sum, this is the operation that made that sum.
  const char* summed_by = nullptr;
  /// Replaces the usual advice in a message about this tensor.
  const char* cure = nullptr;
  /// Says why a shared tensor may differ from one device's, and what to do. It is printed as a
  /// warning when the tensor reaches the rows or the result.
  const char* doubt = nullptr;

  bool is_per_shard() const { return kind != replicate; }
  /// Whether the tensor counts as equal on all replicas when it meets rows or is returned.
  bool is_shared() const { return kind <= constant; }
  /// Whether the tensor holds rows, or was made from them by a sum or a mixing operation.
  bool is_from_rows() const { return kind >= shard; }
  bool is_split_dependent() const { return kind >= partial; }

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
            .is_inferred = is_inferred || kind == sample,
            .cause = operation,
            .summed_by = kind == partial ? cause : nullptr,
            .cure = advice};
  }
};

/// Whether sharding rules apply on this thread now. If not, results get the default sharding.
inline bool tracks_sharding() {
  return context().composite == nullptr && sharded_replica() != nullptr;
}

/// Returns the number of samples in the calling replica's shard, or -1 outside a forward pass.
inline std::int64_t local_batch_size() {
  const Replica* replica = sharded_replica();
  return replica != nullptr ? replica->batch.size : -1;
}

/// Returns the sharding of a tensor whose values only `operation`'s caller knows.
inline Sharding local_sharding(const char* operation) {
  return tracks_sharding() ? Sharding{.kind = Sharding::local, .cause = operation} : Sharding{};
}

/// Whether a sum over the whole batch of a tensor with this sharding needs the other replicas.
inline bool needs_collective(const Sharding& sharding) {
  const Replica* replica = sharded_replica();
  return replica != nullptr && replica->has_peers() && sharding.is_per_shard();
}

}  // namespace lockstep::detail
