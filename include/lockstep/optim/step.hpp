#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/optim/param_state.hpp"
#include "lockstep/optim/update_method.hpp"

namespace lockstep::detail {

/// The kernel launches of one optimizer step. Adding to it does all that can fail for want of
/// memory, so that a step changes every weight or none.
class Step {
 public:
  Step(std::shared_ptr<const UpdateMethod> method, Partition partition)
      : method_(std::move(method)), partition_(partition) {}

  void add(const Settings& settings, ParamState& param) {
    const std::shared_ptr<ReplicatedTensor> replicated = param.parameter->copies.lock();
    std::vector<Var> copies = copies_of(param.parameter);
    AccumulateGrad& first = *param.parameter.leaf();
    if (replicated != nullptr) {
      replicated->mirrors->refresh();
      first.bucket->refresh();
    }
    param.prepare(copies, partition_, method_->state_count(settings));
    const auto& skip_flag = health_of(first).skip_flag;
    Work& work = work_for(replicated != nullptr ? replicated->mirrors.get() : nullptr);
    const Array no_flag;
    for (const ShardState& state : param.shards) {
      const auto [rank, offset, count] = state.range;
      const Array& weight = copies[rank].array();
      const Array& flag = skip_flag != nullptr ? (*skip_flag)[rank] : no_flag;
      launch_for(work.launches[rank], weight, settings, flag)
          .shards.push_back({shard_of(weight, offset, count),
                             shard_of(gradient_of(copies[rank]), offset, count), &state});
    }
    written_.emplace_back(&param, std::move(copies));
  }

  void run() {
    for (const auto& [param, copies] : written_) {
      for (const Var& copy : copies) copy.array().storage->begin_write();
      for (ShardState& state : param->shards) {
        state.master_version = copies[state.range.rank].array().storage->version();
      }
    }
    for (const std::shared_ptr<Work>& work : works_) {
      // A GPU's launch returns at once, sooner than another thread would wake.
      if (work->mesh == nullptr || work->mesh->device(0).is_cuda()) {
        for (int rank = 0; rank < std::ssize(work->launches); ++rank) issue(*work, rank);
      } else {
        std::make_shared<ParallelApply>(all_ranks(*work->mesh, work->timeout), Phase::solo)
            ->run([work](Replica& replica) { issue(*work, replica.local_rank); });
      }
    }
  }

 private:
  /// The arguments of one call of `UpdateMethod::update`.
  struct Launch {
    std::shared_ptr<const UpdateMethod> method;
    const Settings* settings;
    Array skip_flag;
    std::vector<ParameterShard> shards;
  };
  /// What one team does, or, with none, the caller.
  struct Work {
    DeviceMesh* mesh;
    Seconds timeout;
    std::vector<std::vector<Launch>> launches;  ///< For each rank.
  };

  Work& work_for(const ReplicatedStorage* mirrors) {
    DeviceMesh* mesh = mirrors != nullptr ? &mirrors->mesh : nullptr;
    for (const std::shared_ptr<Work>& work : works_) {
      if (work->mesh == mesh) return *work;
    }
    Work& work = *works_.emplace_back(std::make_shared<Work>());
    work.mesh = mesh;
    work.timeout = mirrors != nullptr ? std::max(mirrors->timeout, default_timeout) : Seconds{};
    work.launches.resize(mesh != nullptr ? mesh->size() : 1);
    return work;
  }

  Launch& launch_for(std::vector<Launch>& launches, const Array& weight, const Settings& settings,
                     const Array& skip_flag) const {
    for (Launch& launch : launches) {
      const Array& other = launch.shards.front().weight;
      if (launch.settings == &settings && launch.skip_flag.data == skip_flag.data &&
          other.device() == weight.device() && other.dtype == weight.dtype) {
        return launch;
      }
    }
    return launches.emplace_back(Launch{method_, &settings, skip_flag, {}});
  }

  static void issue(const Work& work, int rank) {
    for (const auto& [method, settings, skip_flag, shards] : work.launches[rank]) {
      const Span span("optimizer step", shards.front().weight.device(),
                      work.mesh != nullptr ? rank : caller_row);
      method->update(*settings, shards, skip_flag);
    }
  }

  std::shared_ptr<const UpdateMethod> method_;
  Partition partition_;
  std::vector<std::shared_ptr<Work>> works_;
  std::vector<std::pair<ParamState*, std::vector<Var>>> written_;  ///< Each with its copies.
};

}  // namespace lockstep::detail
