#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/distributed/scattered_gradients.hpp"
#include "lockstep/io/match.hpp"
#include "lockstep/io/optimizer_state.hpp"
#include "lockstep/optim/state_account.hpp"

namespace lockstep::detail::io {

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
        const std::vector<Var> copies = copies_of(member.parameter);
        for (ShardState& shard : member.shards) {
          shard.master_version = copies[shard.range.rank].array().storage->version();
        }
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
    group.is_rate_loaded = true;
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

  /// Plans to load the state into the old shards' memory where there is any, so that a resumed run
  /// never holds more than a fresh one. A sharded parameter's state goes straight to its owners.
  /// Any other becomes one whole shard, which the next step copies or divides: on the first copy's
  /// device, or for a sharded optimizer on the host.
  void plan_state(const StoredTensors& stored, const std::string& prefix, ParamState& member,
                  LoadPlan& plan) const {
    const AllocatingState allocating(member, *core_->method, core_->is_sharded);
    const Array& weight = member.parameter.array();
    const bool has_state = stored.contains(prefix + "step");
    member.owners = has_state && core_->is_sharded ? ownership_of(member.parameter) : Ownership{};
    if (!has_state) return member.shards.clear();
    const bool is_sharded = member.owners.is_sharded();
    const bool stays_on_host = core_->is_sharded && !is_sharded;
    const std::vector<ShardRange> ranges =
        is_sharded ? owned_ranges(member.owners) : whole_copies(weight.numel(), 1);
    const std::vector<Var> copies = copies_of(member.parameter);
    member.shards.resize(ranges.size());
    std::map<const StoredEntry*, std::vector<std::pair<ShardRange, Array>>> divided;
    for (const ShardRange& range : ranges) {
      ShardState& state = member.shards[range.rank];
      const Device device = copies[range.rank].device();
      if (state.range != range || !state.steps.defined() || state.steps.device() != device ||
          state.steps.storage->is_borrowed()) {
        state = ShardState{range};
      }
      const bool is_new_on_host = stays_on_host && !state.steps.defined();
      for_each_array(*core_->method, state, [&](const std::string& name, Array& array) {
        const auto entry = stored.find(prefix + name);
        if (entry == stored.end() ||
            (&array == &state.master && !is_reduced_precision(weight.dtype))) {
          array = {};
          return;
        }
        const bool is_count = &array == &state.steps;
        const Array whole = is_count ? relabelled(weight, {}) : weight;
        const DType dtype = is_count ? DType::int64 : wide(weight.dtype);
        if (!array.defined()) {
          const Array model = is_count ? whole : shard_of(weight, range);
          array = is_new_on_host
                      ? empty_on_host(model, dtype)
                      : empty_array(model.shape, dense_strides_like(model), dtype, device);
        }
        Array expected = whole;
        expected.dtype = dtype;
        const std::string difference = misfit(entry->second, expected);
        if (!difference.empty()) {
          fail_damaged(concat("'", entry->first, "' does not fit", difference));
        }
        if (is_count || !is_sharded) return plan.add(*entry, array);
        divided[&*entry].emplace_back(range, array);
      });
    }
    for (auto& [entry, shards] : divided) plan.add_sharded(*entry, weight, std::move(shards));
    checked_steps(prefix + "step", TensorReader().integer(stored.at(prefix + "step")));
  }

  OptimizerCore* core_;
  std::vector<ParameterGroup> groups_;
  std::int64_t schedules_resumed_;  ///< The optimizer's count from before the load.
};

}  // namespace lockstep::detail::io
