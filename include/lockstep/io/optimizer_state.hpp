#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/match.hpp"
#include "lockstep/io/writer.hpp"
#include "lockstep/optim/optimizer_core.hpp"
#include "lockstep/optim/param_state.hpp"
#include "lockstep/optim/state_account.hpp"

// Saves and loads an optimizer. A state array is a tensor with the key
// `<label>.<parameter's key>.<PyTorch's name>`, and the groups' settings are in the metadata. The
// file holds the state of whole parameters, whatever replicas and shards there were.
namespace lockstep::detail::io {

/// The key of each tensor in a checkpoint's modules. A tied tensor has the first of its keys.
using TensorKeys = std::map<const Variable*, std::string>;

inline const std::string& key_of(const TensorKeys& keys, const Var& parameter) {
  const auto found = keys.find(parameter.identity());
  if (found == keys.end()) {
    fail<CheckpointError>("the optimizer trains '", parameter.array().storage->label,
                          "', of shape ", parameter.shape(), ", which is in none of the modules ",
                          "given; pass its module too, or the tensor itself");
  }
  return found->second;
}

/// Calls `visit(name, array)` for each array of the state, defined or not.
template <class Visit>
void for_each_array(const UpdateMethod& method, ShardState& state, Visit visit) {
  const std::vector<std::string>& names = method.state_names();
  state.arrays.resize(names.size());
  visit("step", state.steps);
  for (std::size_t i = 0; i < names.size(); ++i) visit(names[i], state.arrays[i]);
  visit("master", state.master);
}

/// The state of whole parameters, which is all that a file knows. It has no entry for a parameter
/// that has taken no step.
using GatheredState = std::map<const ParamState*, ShardState>;

/// Adds an optimizer's state to `gathered`. Every process calls this, not only the one that writes,
/// so that shards may be fetched from other processes here.
inline void gather_state(OptimizerCore& core, GatheredState& gathered) {
  for (ParameterGroup& group : core.groups) {
    for (ParamState& member : group.members) {
      if (member.shards.empty()) continue;
      if (member.shards.front().master.defined()) {
        // This brings the master weights up to date with any write since the last step.
        before_read(member.parameter.array());
        const AllocatingState allocating(member, core.could_be_sharded());
        member.prepare(copies_of(member.parameter), core.partition, 0);
      }
      gathered[&member] = member.gather();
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
      for_each_array(*core.method, state->second, [&](const std::string& name, const Array& array) {
        if (array.defined()) writer.add(concat(label, ".", key, ".", name), array);
      });
    }
  }
}

/// Loads an optimizer in two phases. The constructor checks the file, finds memory for the state
/// and adds its arrays to the plan, without changing the optimizer. Once the plan has run, `commit`
/// gives the optimizer the loaded groups.
class OptimizerLoad {
 public:
  OptimizerLoad(const Header& header, const std::string& label, OptimizerCore& core,
                const TensorKeys& keys, LoadPlan& plan)
      : core_(&core), groups_(core.groups), schedules_resumed_(core.schedules_resumed) {
    const State saved = header.metadata.under(label + ".");
    check_parameters(saved.under("group_of."), keys);
    for (ParameterGroup& group : groups_) {
      read_settings(saved, keys, group);
      for (ParamState& member : group.members) {
        const std::string prefix = concat(label, ".", key_of(keys, member.parameter), ".");
        check_state_names(header.tensors, prefix);
        plan_state(header.tensors, prefix, member, plan);
        plan_loaded_values(header.tensors, prefix + "loaded", member.parameter, plan);
      }
    }
  }

  void commit() {
    const bool has_schedule = core_->schedules_resumed != schedules_resumed_;
    for (ParameterGroup& group : groups_) {
      if (has_schedule && group.rate_source == RateSource::checkpoint) {
        group.rate_source = RateSource::schedule;
      }
      for (ParamState& member : group.members) {
        if (member.shards.empty() || !member.shards[0].master.defined()) continue;
        // The plan has written the weights too, and the saved master weights belong to that
        // version.
        if (AccumulateGrad* leaf = member.parameter.leaf()) leaf->loaded_values.reset();
        member.shards[0].master_version = member.parameter.array().storage->version();
      }
    }
    core_->groups = std::move(groups_);
    core_->processes_may_differ = false;
  }

 private:
  /// Throws unless the saved optimizer trained exactly the same parameters.
  void check_parameters(const State& saved, const TensorKeys& keys) const {
    LoadReport report;
    State own;
    for (const ParameterGroup& group : groups_) {
      for (const ParamState& member : group.members) {
        const std::string& key = key_of(keys, member.parameter);
        own.set(key, "");
        if (!saved.contains(key)) report.missing.push_back(key);
      }
    }
    for (const auto& entry : saved) {
      if (!own.contains(entry.first)) report.unexpected.push_back(entry.first);
    }
    if (report.problems().empty()) return;
    fail<CheckpointError>("the saved ", core_->name, " trained other parameters", report.problems(),
                          "; give it the same ones, and add others with add_group after loading");
  }

  /// A group takes the settings of the saved group that its parameters were in.
  void read_settings(const State& saved, const TensorKeys& keys, ParameterGroup& group) const {
    const std::string& first = key_of(keys, group.members.front().parameter);
    const std::string& index = saved.at("group_of." + first);
    for (const ParamState& member : group.members) {
      const std::string& key = key_of(keys, member.parameter);
      if (saved.at("group_of." + key) == index) continue;
      fail<CheckpointError>("'", first, "' and '", key, "' share an optimizer's group, but were ",
                            "saved in two; build the same groups, in any order");
    }
    const State settings = saved.under("group." + index + ".");
    for_each_setting(group.settings, [&]<class T>(const std::string& name, T& value) {
      if (!settings.contains(name)) {
        fail<CheckpointError>("the saved ", core_->name, " has no hyperparameter '", name,
                              "'; build it as it was saved, or load the other parts without it");
      }
      value = settings.get<T>(name);
    });
    if (settings.contains("initial_lr")) {
      group.initial_lr = settings.get<double>("initial_lr");
    } else {
      group.initial_lr.reset();
    }
    const bool is_scheduled = group.initial_lr && !settings.contains("lr_is_set");
    group.note_rate_from(is_scheduled ? RateSource::checkpoint : RateSource::user);
  }

  /// Throws if a parameter's saved state has a name that the optimizer lacks, as after a rename.
  void check_state_names(const StoredTensors& stored, const std::string& prefix) const {
    const std::vector<std::string>& names = core_->method->state_names();
    for (auto entry = stored.lower_bound(prefix);
         entry != stored.end() && entry->first.starts_with(prefix); ++entry) {
      const std::string name = entry->first.substr(prefix.size());
      if (name == "step" || name == "master" || name == "loaded") continue;
      if (std::ranges::find(names, name) != names.end()) continue;
      fail<CheckpointError>("the saved ", core_->name, " has the state '", name,
                            "', which this one lacks; add it to the option .state");
    }
  }

  /// A parameter that had taken no step since a load was saved with that load's finer values.
  static void plan_loaded_values(const StoredTensors& stored, const std::string& key,
                                 const Var& parameter, LoadPlan& plan) {
    const auto entry = stored.find(key);
    if (entry == stored.end()) return;
    const std::string difference = misfit(entry->second, parameter.array());
    if (!difference.empty()) fail_damaged(concat("'", key, "' does not fit", difference));
    plan.restart_master(parameter, &*entry);
  }

  /// Plans to load the state as one whole shard on the first copy's device, into that shard's old
  /// memory if there is any. The next step copies it to the other replicas, so a resumed run never
  /// holds more memory than a fresh one.
  void plan_state(const StoredTensors& stored, const std::string& prefix, ParamState& member,
                  LoadPlan& plan) const {
    const AllocatingState allocating(member, core_->could_be_sharded());
    const Array& weight = member.parameter.array();
    member.shards.resize(stored.contains(prefix + "step") ? 1 : 0);
    if (member.shards.empty()) return;
    ShardState& state = member.shards[0];
    const ShardRange whole{0, 0, weight.numel()};
    if (state.range != whole) state = ShardState{whole};
    for_each_array(*core_->method, state, [&](const std::string& name, Array& array) {
      const auto entry = stored.find(prefix + name);
      if (entry == stored.end() ||
          (&array == &state.master && !is_reduced_precision(weight.dtype))) {
        array = {};
        return;
      }
      if (!array.defined() || array.device() != weight.device()) {
        array = &array == &state.steps ? empty_array({}, DType::int64, weight.device())
                                       : empty_array_like(weight, wide(weight.dtype));
      }
      const std::string difference = misfit(entry->second, array);
      if (!difference.empty()) {
        fail_damaged(concat("'", entry->first, "' does not fit", difference));
      }
      plan.add(*entry, array);
    });
    checked_steps(prefix + "step", TensorReader().integer(stored.at(prefix + "step")));
  }

  OptimizerCore* core_;
  std::vector<ParameterGroup> groups_;
  std::int64_t schedules_resumed_;  ///< The optimizer's count from before the load.
};

}  // namespace lockstep::detail::io
