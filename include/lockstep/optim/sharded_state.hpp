#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "lockstep/distributed/ownership.hpp"
#include "lockstep/optim/master_weights.hpp"
#include "lockstep/optim/shard.hpp"

// Joins the shards of a sharded optimizer's state, one array of one parameter at a time.
namespace lockstep::detail {

/// Returns one range for each local rank. A rank that owns nothing of the parameter has an empty
/// one, so that it too counts the steps.
inline std::vector<ShardRange> owned_ranges(const Ownership& owners) {
  std::vector<ShardRange> ranges(owners.group.size());
  for (int rank = 0; rank < std::ssize(ranges); ++rank) {
    ranges[rank] = ShardRange{rank, owners.offset(rank), owners.count(rank)};
  }
  return ranges;
}

/// Stands for the master weights among the indices of `ShardState::arrays`.
inline constexpr std::size_t master_index = std::numeric_limits<std::size_t>::max();

inline Array state_array(const ShardState& shard, std::size_t index) {
  if (index == master_index) return shard.master;
  return index < shard.arrays.size() ? shard.arrays[index] : Array{};
}

/// An array that some shard lacks has never been used in a step.
inline bool has_state_array(const std::vector<ShardState>& shards, std::size_t index) {
  return std::ranges::all_of(
      shards, [index](const ShardState& shard) { return state_array(shard, index).defined(); });
}

/// Returns one array of the state, whole and in host memory, or nothing if there is none. All
/// processes of the `owners` must call it.
inline Array gather_on_host(const Array& weight, const std::vector<ShardState>& shards,
                            const Ownership& owners, std::size_t index) {
  if (!has_state_array(shards, index)) return {};
  Array whole = empty_on_host(weight, wide(weight.dtype));
  // The blocks of one process's devices are adjacent.
  const std::int64_t first = shards.front().range.offset;
  std::int64_t last = first;
  for (const ShardState& shard : shards) {
    const ShardRange& range = shard.range;
    copy_array(flat_range(whole, range.offset, range.count),
               relabelled(state_array(shard, index), range.count));
    last += range.count;
  }
  if (!owners.group.spans_processes()) return whole;

  constexpr std::int64_t most_sent = std::int64_t{1} << 20U;
  const auto at = [&](std::int64_t element) {
    return whole.as<char>() + static_cast<std::size_t>(element) * size_of(whole.dtype);
  };
  const std::string text = concat("the gathering of a sharded optimizer's state for '",
                                  weight.storage->label, "' (", index + 1, ")");
  for (std::int64_t start = 0; start < whole.numel(); start += most_sent) {
    const std::int64_t end = std::min(start + most_sent, whole.numel());
    const std::string own(at(std::clamp(first, start, end)), at(std::clamp(last, start, end)));
    char* next = at(start);
    for (const std::string& bytes :
         owners.group.process_rendezvous({RendezvousKind::optimizer_state, text}, own)) {
      next = std::copy_n(bytes.begin(), std::min(std::ssize(bytes), at(end) - next), next);
    }
  }
  return whole;
}

}  // namespace lockstep::detail
