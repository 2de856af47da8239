#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/backend/timeline.hpp"
#include "lockstep/distributed/scattered_gradients.hpp"
#include "lockstep/distributed/weight_gather.hpp"
#include "lockstep/optim/param_state.hpp"
#include "lockstep/optim/update_method.hpp"
#include "lockstep/replica/generator.hpp"
#include "lockstep/replica/void_writes.hpp"

namespace lockstep::detail {

/// One optimizer step, in two phases. `add` allocates a parameter's state and sorts its shards into
/// launches, and `run` issues those. So with a method that allocates nothing, such as SGD or Adam,
/// running out of device memory leaves every weight unchanged.
///
/// `optimizer.step()` is a short driver of this class, `OptimizerCore::step`. It refuses gradients
/// that are spoiled or void, and under `skip_nonfinite` skips the step if one is not finite. It
/// then calls `add` for each parameter that has a gradient, checks that all processes are about to
/// take the same step, and calls `run` and `all_gather_weights`.
class Step {
 public:
  /// `partition` is the function that divides a parameter's copies into shards, the ranges of
  /// elements that one update covers. By default each replica's whole copy is one shard. With
  /// `is_sharded`, a replicated parameter's shards are what its replicas own.
  Step(std::shared_ptr<const UpdateMethod> method, Partition partition, bool is_sharded)
      : method_(std::move(method)), partition_(partition), is_sharded_(is_sharded) {}

  /// Pairs each shard of a parameter with its gradient, which for a wrapped parameter is the
  /// bucket's slot on the shard's own device. The parameter must have a gradient. It and `settings`
  /// must outlive the step.
  void add(const Settings& settings, ParamState& param) {
    std::vector<Var> copies = copies_of(param.parameter);
    AccumulateGrad& first = *param.parameter.leaf();
    // A write through a pointer has changed only one copy. These bring it to the other replicas.
    before_read(param.parameter.array());
    const Ownership owners = is_sharded_ ? ownership_of(param.parameter) : Ownership{};
    if (!owners.is_sharded() || !has_scattered_gradient(param.parameter)) {
      before_read(gradient_of(param.parameter));
    }
    // This gives `param.shards` an entry for each shard, with its state on the shard's device.
    param.prepare(copies, partition_, method_->state_count(settings), owners);
    const auto& skip_flag = first.sink().health().skip_flag;
    Work& work = work_for(replica_group_of(param.parameter));
    if (owners.is_sharded()) {
      std::vector<Array> steps;
      steps.reserve(param.shards.size());
      for (const ShardState& state : param.shards) steps.push_back(state.steps);
      work.gather.add(owners, copies, std::move(steps));
    }
    const Array no_flag;
    for (const ShardState& state : param.shards) {
      const int rank = state.range.rank;
      const Array& weight = copies[rank].array();
      if (state.range.count != weight.numel() && !method_->is_elementwise()) {
        fail("step: the optimizer needs all of '", weight.storage->label, "', of shape ",
             weight.shape,
             ", and not a shard; set .is_elementwise if it updates each element alone");
      }
      const Array& flag = skip_flag != nullptr ? (*skip_flag)[rank] : no_flag;
      const Array gradient =
          owners.is_sharded() ? gradient_slot(param.parameter, rank) : gradient_of(copies[rank]);
      launch_for(work.launches[rank], weight, settings, flag)
          .shards.push_back(
              {shard_of(weight, state.range), shard_of(gradient, state.range), &state});
    }
    written_.emplace_back(&param, std::move(copies));
  }

  /// `random` is the state from which the method draws, if it does.
  void run(const RandomState& random = {}) {
    // The update writes the weights and their master weights together, so the new version of a
    // copy's storage must not make its master weights look stale.
    for (const auto& [param, copies] : written_) {
      for (const Var& copy : copies) copy.array().storage->begin_write();
      for (ShardState& state : param->shards) {
        state.master_version = copies[state.range.rank].array().storage->version();
      }
    }
    for (const std::shared_ptr<Work>& work : works_) work->gather.begin();
    std::uint64_t draws = 0;
    try {
      for (const std::shared_ptr<Work>& work : works_) {
        work->random = RandomState{random.seed, random.count + draws};
        work->group.for_each_replica([work](int rank) { issue(*work, rank); });
        draws += work->draws;
      }
    } catch (...) {
      note_dependent_writes();
      for (const std::shared_ptr<Work>& work : works_) work->gather.abandon();
      if (method_->calls_operations()) follow_first_replica();
      throw;
    }
    skip_draws(draws);
    note_dependent_writes();
  }

  /// Ends a sharded step, by giving every replica the weights that the others have updated.
  void all_gather_weights() const {
    std::exception_ptr error;
    for (const std::shared_ptr<Work>& work : works_) {
      try {
        work->gather.run(method_->checks_for_aborts());
      } catch (...) {
        if (error == nullptr) error = std::current_exception();
      }
    }
    if (error != nullptr) std::rethrow_exception(error);
  }

 private:
  /// The arguments of one call of `UpdateMethod::update`.
  struct Launch {
    const Settings* settings;
    Array skip_flag;
    std::vector<ParameterShard> shards;
  };
  /// The launches for the parameters of one group of replicas.
  struct Work {
    ReplicaGroup group;
    std::shared_ptr<const UpdateMethod> method;
    std::vector<std::vector<Launch>> launches;  ///< By local rank.
    WeightGather gather{};
    RandomState random{};     ///< Every replica starts from this.
    std::uint64_t draws = 0;  ///< How many the first replica has made.
  };

  void note_dependent_writes() const {
    if (method_->checks_for_aborts()) return;
    for (const auto& [param, copies] : written_) {
      for (const Var& copy : copies) note_dependent_write(*copy.array().storage);
    }
  }

  /// After an exception the replicas may have got unequally far. All take the first one's weights
  /// and state before they next use them.
  void follow_first_replica() const {
    for (const auto& [param, copies] : written_) {
      if (param->owners.is_sharded()) continue;
      param->has_failed_step = true;
      begin_write_to_first(*copies.front().array().storage);
    }
  }

  Work& work_for(const ReplicaGroup& group) {
    for (const std::shared_ptr<Work>& work : works_) {
      if (work->group.has_same_replicas(group)) return *work;
    }
    return *works_.emplace_back(std::make_shared<Work>(
        Work{group, method_, std::vector<std::vector<Launch>>(group.size())}));
  }

  static Launch& launch_for(std::vector<Launch>& launches, const Array& weight,
                            const Settings& settings, const Array& skip_flag) {
    for (Launch& launch : launches) {
      const Array& other = launch.shards.front().weight;
      if (launch.settings == &settings && launch.skip_flag.data == skip_flag.data &&
          other.device() == weight.device() && other.dtype == weight.dtype) {
        return launch;
      }
    }
    return launches.emplace_back(Launch{&settings, skip_flag, {}});
  }

  static void issue(Work& work, int rank) {
    // A worker thread may hold `work` for a moment after the step has returned. Taking the launches
    // out of it releases the weights and gradients before that.
    const std::vector<Launch> launches = std::move(work.launches[rank]);
    // The method runs as a replica, so that its writes in place are not broadcast. None is needed,
    // since the replicas make the same writes, or all-gather their shards afterwards.
    Replica replica{
        .local_rank = rank, .random = work.random, .updates_shards = !work.gather.is_empty()};
    std::optional<Scoped<Context>> place;
    if (work.method->calls_operations()) {
      replica.active = std::make_shared<const ActiveRanks>();
      place.emplace(context(), Context{.replica = &replica});
    }
    for (const auto& [settings, skip_flag, shards] : launches) {
      replica.device = shards.front().weight.device();
      const Span span("optimizer step", replica.device,
                      work.group.is_replicated() ? rank : caller_row);
      work.method->update(*settings, shards, skip_flag);
    }
    work.gather.after_update(rank);
    if (rank == 0) work.draws = replica.random.count - work.random.count;
  }

  std::shared_ptr<const UpdateMethod> method_;
  Partition partition_;
  bool is_sharded_;
  std::vector<std::shared_ptr<Work>> works_;
  std::vector<std::pair<ParamState*, std::vector<Var>>> written_;  ///< Each with its copies.
};

}  // namespace lockstep::detail
