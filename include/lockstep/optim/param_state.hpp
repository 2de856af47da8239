#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/optim/master_weights.hpp"
#include "lockstep/optim/shard.hpp"
#include "lockstep/optim/sharded_state.hpp"

namespace lockstep::detail {

/// A parameter in an optimizer, with the state of each of its shards.
struct ParamState {
  Var parameter{};
  std::vector<ShardState> shards{};         ///< Empty before the first step.
  AbortNumber last_abort = latest_abort();  ///< The shards were known to agree after this one.
  bool has_failed_step = false;  ///< A step has thrown, and may have reached only some shards.
  Ownership owners{};            ///< How the shards divide the parameter, if it is sharded.

  /// Gives each shard its step count, its first `state_count` arrays and, if it needs them, master
  /// weights. The shards follow `wanted` if that is sharded, and otherwise `partition`. If the
  /// parameter was moved, wrapped or written since the last call, the state follows.
  void prepare(const std::vector<Var>& copies, Partition partition, std::size_t state_count,
               const Ownership& wanted = {}) {
    const AbortNumber now = latest_abort();
    // An abort or an exception may have stopped a step on some devices only. The first copy's state
    // then replaces the others', as its weights do, unless it is only a part of the whole.
    const bool may_differ = !owners.is_sharded() &&
                            (has_failed_step || (now != last_abort && copies.size() > 1 &&
                                                 parameter.array().queue().void_from(last_abort)));
    const std::vector<ShardRange> ranges =
        wanted.is_sharded() ? owned_ranges(wanted)
                            : partition(parameter.numel(), static_cast<int>(copies.size()));
    const bool is_written = is_reduced_precision(parameter.dtype()) && may_be_written(copies);
    if (owners.group.spans_processes() && !owners.is_same_as(wanted)) bring_to_host();
    if (may_differ || !is_placed_on(copies, ranges)) place_on(copies, ranges);
    owners = wanted;
    last_abort = now;
    has_failed_step = false;
    for (ShardState& shard : shards) {
      const Array& copy = copies[shard.range.rank].array();
      if (!shard.steps.defined()) shard.steps = full_array({}, 0, DType::int64, copy.device());
      if (shard.arrays.size() < state_count) shard.arrays.resize(state_count);
      for (std::size_t i = 0; i < state_count; ++i) {
        if (shard.arrays[i].defined()) continue;
        shard.arrays[i] = empty_array_like(shard_of(copy, shard.range), wide(copy.dtype));
        copy.queue().fill(shard.arrays[i], 0);
      }
    }
    if (is_reduced_precision(parameter.dtype())) refresh_masters(copies, is_written, may_differ);
  }

  /// Brings the master weights up to date with any write, and leaves the shards where they are.
  void refresh_masters(const std::vector<Var>& copies) {
    refresh_masters(copies, may_be_written(copies), false);
  }

  /// Returns the state of the whole parameter, of which there must be some. If the first shard is
  /// whole, the result shares its memory. Otherwise the shards are copied into host memory.
  ShardState gather() const {
    const ShardRange whole{0, 0, parameter.numel()};
    return shards.front().range == whole ? shards.front() : copy_state(whole, Device());
  }

 private:
  /// The shards lack what other processes own, so each process gets the whole state, on its host.
  void bring_to_host() {
    if (!shards.front().steps.defined()) return;
    const Array& weight = parameter.array();
    ShardState whole{{0, 0, weight.numel()}, empty_on_host(shards.front().steps, DType::int64)};
    copy_array(whole.steps, shards.front().steps);
    for (std::size_t i = 0; i < shards.front().arrays.size(); ++i) {
      whole.arrays.push_back(gather_on_host(weight, shards, owners, i));
    }
    whole.master = gather_on_host(weight, shards, owners, master_index);
    whole.master_version = shards.front().master_version;
    shards = std::vector{whole};
    owners = Ownership{};
  }

  /// Refreshes each shard's master weights from its own replica's copy of the parameter. The first
  /// copy is used instead if that replica is gone, or if `follows_first` is set.
  void refresh_masters(const std::vector<Var>& copies, bool is_written, bool follows_first) {
    const auto copy_for = [&](const ShardState& shard) -> const Array& {
      return copies[shard.range.rank < std::ssize(copies) ? shard.range.rank : 0].array();
    };
    for (ShardState& shard : shards) {
      refresh_master(shard, follows_first ? copies.front().array() : copy_for(shard), is_written);
    }
    // This comes last, so that a call that runs out of memory can be repeated.
    for (ShardState& shard : shards) shard.master_version = copy_for(shard).storage->version();
    if (AccumulateGrad* leaf = parameter.leaf()) leaf->loaded_values.reset();
  }

  bool is_placed_on(const std::vector<Var>& copies, const std::vector<ShardRange>& ranges) const {
    return std::ranges::equal(shards, ranges, [&](const ShardState& shard, ShardRange range) {
      return is_at(shard, range, copies[range.rank].device());
    });
  }

  /// State that waits on the host, in memory of `empty_on_host`, is on no device.
  static bool is_at(const ShardState& shard, ShardRange range, Device device) {
    return shard.range == range && shard.steps.defined() && shard.steps.device() == device &&
           !shard.steps.storage->is_borrowed();
  }

  /// Replaces the shards with ones for `ranges`. The first keeps its memory if it can, so that a
  /// loaded state is not held twice. If this throws, the old shards are still there.
  void place_on(const std::vector<Var>& copies, const std::vector<ShardRange>& ranges) {
    const bool has_state = !shards.empty() && shards.front().steps.defined();
    std::vector<ShardState> placed;
    for (const ShardRange& range : ranges) {
      const Array& weight = copies[range.rank].array();
      if (!has_state) {
        placed.push_back({range});
      } else if (is_at(shards.front(), range, weight.device())) {
        placed.push_back(shards.front());
      } else {
        placed.push_back(copy_state(range, weight.device()));
      }
      if (has_state) placed.back().master_version = shards.front().master_version;
    }
    shards = std::move(placed);
  }

  /// Copies the state of a range into new memory on `device`. Each element comes from the first
  /// shard that has it.
  ShardState copy_state(ShardRange range, Device device) const {
    const ShardState& first = shards.front();
    const Array model = shard_of(parameter.array(), range);
    const auto copy_of = [&](const auto& array_of) {
      // An array that some shard lacks has never been used in a step, and `prepare` will make it.
      for (const ShardState& shard : shards) {
        if (!array_of(shard).defined()) return Array{};
      }
      Array out = empty_array(model.shape, dense_strides_like(model), wide(model.dtype), device);
      std::int64_t next = range.offset;
      for (const ShardState& shard : shards) {
        const std::int64_t offset = shard.range.offset;
        const std::int64_t count =
            std::min(range.offset + range.count, offset + shard.range.count) - next;
        if (offset > next || count <= 0) continue;
        copy_array(
            narrowed(relabelled(out, range.count), 0, next - range.offset, count),
            narrowed(relabelled(array_of(shard), shard.range.count), 0, next - offset, count));
        next += count;
      }
      return out;
    };
    ShardState copy{range, empty_array({}, DType::int64, device)};
    copy_array(copy.steps, first.steps);
    for (std::size_t i = 0; i < first.arrays.size(); ++i) {
      copy.arrays.push_back(copy_of([i](const ShardState& shard) {
        return i < shard.arrays.size() ? shard.arrays[i] : Array{};
      }));
    }
    copy.master = copy_of([](const ShardState& shard) { return shard.master; });
    return copy;
  }

  /// Whether the parameter may have been written since the last step. A new version of any copy
  /// counts as a write to all, because a replica that had no samples receives the others' writes
  /// without a change of its own version. A write through a pointer changes no version, so a copy
  /// whose pointer the user has got always counts as written.
  bool may_be_written(const std::vector<Var>& copies) const {
    return std::ranges::any_of(shards, [&](const ShardState& shard) {
      if (shard.range.rank >= std::ssize(copies)) return false;
      const Storage& storage = *copies[shard.range.rank].array().storage;
      return storage.is_exposed() || storage.version() != shard.master_version;
    });
  }

  /// Makes a shard's master weights, or takes into them what was loaded or written to `copy`.
  void refresh_master(ShardState& state, const Array& copy, bool is_written) const {
    std::optional<Array> loaded;
    if (const AccumulateGrad* leaf = parameter.leaf()) loaded = leaf->loaded_values;
    if (state.master.defined() && !loaded) {
      if (is_written) merge_write(state.master, shard_of(copy, state.range));
      return;
    }
    const Array weight = shard_of(copy, state.range);
    Array master = state.master;
    if (!master.defined()) {
      master = empty_array(weight.shape, dense_strides_like(weight), wide(weight.dtype),
                           state.steps.device());
    }
    const bool has_finer_values = loaded && loaded->defined();
    copy_array(master, has_finer_values ? shard_of(*loaded, state.range) : weight);
    if (has_finer_values) merge_write(master, weight);
    state.master = std::move(master);
  }
};

}  // namespace lockstep::detail
