#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/collective_io.hpp"
#include "lockstep/io/optimizer_state.hpp"
#include "lockstep/io/writer.hpp"
#include "lockstep/optim/state_account.hpp"

// Saves an optimizer, and joins its state if that is sharded.
namespace lockstep::detail::io {

/// The state of one whole parameter, which is all that a file knows.
struct WholeState {
  ShardState held;  ///< The arrays that exist as wholes.
  /// The others, by name. Each is gathered on the host when the file comes to it.
  std::vector<std::pair<std::string, std::function<Array()>>> sharded{};
};

/// It has no entry for a parameter that has taken no step.
using GatheredState = std::map<const ParamState*, WholeState>;

inline WholeState sharded_state(const UpdateMethod& method, const ParamState& member,
                                CollectiveIo& collective) {
  WholeState state{ShardState{{}, member.shards.front().steps}};
  const auto add = [&](const std::string& name, std::size_t index) {
    if (!has_state_array(member.shards, index)) return;
    state.sharded.emplace_back(name, [&collective, number = collective.fetches.size()] {
      return collective.fetch(number);
    });
    collective.fetches.emplace_back([&member, index] {
      return gather_on_host(member.parameter.array(), member.shards, member.owners, index);
    });
  };
  for (std::size_t i = 0; i < method.state_names().size(); ++i) add(method.state_names()[i], i);
  add("master", master_index);
  return state;
}

/// Adds an optimizer's state to `gathered`. Every process calls this, not only the one that writes,
/// since that one may need the others' shards.
inline void gather_state(OptimizerCore& core, CollectiveIo& collective, GatheredState& gathered) {
  for (ParameterGroup& group : core.groups) {
    for (ParamState& member : group.members) {
      if (member.shards.empty()) continue;
      if (member.shards.front().master.defined()) {
        // This brings the master weights up to date with any write since the last step.
        before_read(member.parameter.array());
        const AllocatingState allocating(member, *core.method, core.is_sharded);
        if (core.is_sharded) {
          member.refresh_masters(copies_of(member.parameter));
        } else {
          member.prepare(copies_of(member.parameter), core.partition, 0);
        }
      }
      gathered[&member] = member.owners.is_sharded()
                              ? sharded_state(*core.method, member, collective)
                              : WholeState{member.gather()};
    }
  }
}

inline void save_optimizer(TensorWriter& writer, const std::string& label,
                           const OptimizerCore& core, const TensorKeys& keys,
                           GatheredState& gathered) {
  State& metadata = writer.metadata();
  for (std::size_t index = 0; index < core.groups.size(); ++index) {
    const ParameterGroup& group = core.groups[index];
    const std::string settings = label + ".group." + std::to_string(index) + ".";
    for_each_setting(group.settings, [&](const std::string& name, auto value) {
      metadata.set(settings + name, value);
    });
    if (group.initial_lr) metadata.set(settings + "initial_lr", *group.initial_lr);
    if (group.initial_lr && group.rate_source == RateSource::user) {
      metadata.set(settings + "lr_is_set", true);
    }
    for (const ParamState& member : group.members) {
      const std::string& key = key_of(keys, member.parameter);
      metadata.set(concat(label, ".group_of.", key), index);
      if (const AccumulateGrad* leaf = member.parameter.leaf()) {
        const Array loaded = leaf->loaded_values.value_or(Array{});
        if (loaded.defined()) writer.add(concat(label, ".", key, ".loaded"), loaded);
      }
      const auto state = gathered.find(&member);
      if (state == gathered.end()) continue;
      for_each_array(*core.method, state->second.held,
                     [&](const std::string& name, const Array& array) {
                       if (array.defined()) writer.add(concat(label, ".", key, ".", name), array);
                     });
      for (const auto& [name, fetch] : state->second.sharded) {
        writer.add(concat(label, ".", key, ".", name), wide(member.parameter.dtype()),
                   member.parameter.shape(), fetch);
      }
    }
  }
}

}  // namespace lockstep::detail::io
