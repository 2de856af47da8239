#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"

// An optimizer updates a parameter in shards. A shard is a range of the elements of one replica's
// copy, and has optimizer state of its own.
namespace lockstep::detail {

/// A range of the elements of one copy of a parameter, counted in the order of their addresses.
struct ShardRange {
  int rank = 0;  ///< The local rank whose copy this is, or 0 if the parameter is not replicated.
  std::int64_t offset = 0;
  std::int64_t count = 0;

  friend bool operator==(const ShardRange&, const ShardRange&) = default;
};

/// Divides the copies of a parameter into shards. The result must be sorted by rank and then by
/// offset, begin with rank 0, and cover the elements from first to last. A step writes only these
/// ranges, and does not gather the rest of a copy. A sharded optimizer's ranges come from an
/// `Ownership` instead.
using Partition = std::vector<ShardRange> (*)(std::int64_t numel, int copies);

/// Makes each copy one shard. Every replica then repeats the whole update, and a step needs no
/// communication.
inline std::vector<ShardRange> whole_copies(std::int64_t numel, int copies) {
  std::vector<ShardRange> ranges(copies);
  for (int rank = 0; rank < copies; ++rank) ranges[rank] = {rank, 0, numel};
  return ranges;
}

/// Returns a flat view of a range of a dense array's memory. If the range is the whole array, it
/// keeps its shape.
inline Array shard_of(Array array, const ShardRange& range) {
  const std::int64_t numel = array.numel();
  if (range.count == numel) return array;
  return narrowed(relabelled(std::move(array), numel), 0, range.offset, range.count);
}

/// What an optimizer keeps for one shard between steps, on the device of the shard's copy. `arrays`
/// and `master` have the shard's shape and layout, and the `wide` type of the parameter.
struct ShardState {
  ShardRange range{};
  Array steps{};  ///< One int64_t, which counts the steps that were not skipped.
  /// In the order of `UpdateMethod::state_names`. One that was never needed is undefined or absent.
  std::vector<Array> arrays{};
  Array master{};  ///< The weights in float, if the parameter has reduced precision.
  /// The version of the copy's storage when `master` last agreed with it.
  std::uint64_t master_version = 0;
};

/// What an `UpdateMethod` gets for one shard in one step. A shard that is a whole parameter has the
/// parameter's shape, and any other is flat.
struct ParameterShard {
  Array weight;
  Array gradient;  ///< Already summed over the replicas. It has the `wide` type of `weight`.
  const ShardState* state;
};

}  // namespace lockstep::detail
