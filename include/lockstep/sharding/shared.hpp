#pragma once

#include <cstdint>
#include <span>

#include "lockstep/core/scalar.hpp"
#include "lockstep/sharding/tensor_spec.hpp"

// Replicated and constant tensors are shared: they stand for one tensor that all replicas have.
// Host values can make that untrue, since each replica passes its own. So a shared tensor carries a
// hash of its host values, a replica lists the hashes that it has relied on, and the wrapper
// compares the lists when the call ends.
namespace lockstep::detail {

/// Returns the sharding of a tensor that `operation` makes from host values with the given hash.
Sharding constant_sharding(const char* operation, std::uint64_t hash, bool is_zero);
/// Does the same for values that follow from a few `numbers`, whatever the `shape`. Such a tensor
/// may have been given the shard's size to stand for the rows.
Sharding filled_sharding(const char* operation, const Shape& shape, std::span<const Scalar> numbers,
                         bool is_zero);

/// Call when a reshape or a join gives a tensor with this sharding a new shape.
void note_row_count(const Sharding& sharding, const Shape& shape);
/// Whether `size` is the shard's number of samples, or a number of rows that one of its tensors
/// had.
bool is_row_count(std::int64_t size);

/// Call when a slice of rows stands for the sample at `position` in the shard.
inline void note_sliced_sample(int position) {
  Replica& replica = *sharded_replica();
  replica.sliced_samples.resize(replica.batch.size);
  if (position >= 0 && position < replica.batch.size) replica.sliced_samples[position] = true;
}

/// Adds an argument of `operation` to the hash of its result, if that is shared.
void add_host_value(Sharding& result, const char* operation, double value);

inline constexpr const char* reduced_rows_doubt =
    "was reduced along a dimension that has this replica's number of samples, so it may depend "
    "on how the batch is split; if that dimension stands for the rows, make it with expand_as, "
    "ones_like or along(d, t), and reduce it with batch_sum; if its size is fixed, write whole(t)";

/// Call when `x` is reduced or normalised along `dim`, with the sharding of the result.
void note_reduced_dim(Sharding& result, TensorSpec x, int dim);

/// Call when the result of `operation` is right only if the tensor is equal on all replicas. It
/// does nothing for a tensor that is not shared.
void expect_equal(const char* operation, const Sharding& sharding,
                  Expectation expectation = Expectation::equal);

/// Warns if the tensor was given the shard's size, and `operation` treats it as having no rows.
void warn_if_expanded(const char* operation, const Sharding& sharding);

/// Call before `operation` adds or joins the replicas' tensors. It warns of anything that would be
/// counted once for each replica.
void expect_own_term(const char* operation, const Sharding& sharding);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/sharding/shared-inl.hpp"
#endif
