#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/optim/param_state.hpp"

namespace lockstep::detail {

/// The kernel launches of one optimizer step. Adding to it does all that can fail for want of
/// memory, so that a step changes every weight or none.
class Step {
 public:
  void add(const UpdateRule& rule, ParamState& param) {
    const std::shared_ptr<ReplicatedTensor> replicated = param.parameter->copies.lock();
    const std::vector<Var> copies = copies_of(param.parameter);
    AccumulateGrad& first = *param.parameter.leaf();
    if (replicated != nullptr) {
      replicated->mirrors->refresh();
      first.bucket->refresh();
    }
    param.prepare(copies, state_count(rule));
    const auto& skip_flag = health_of(first).skip_flag;
    Work& work = work_for(replicated != nullptr ? replicated->mirrors.get() : nullptr);
    for (std::size_t rank = 0; rank < copies.size(); ++rank) {
      const Array& weight = copies[rank].array();
      ShardState& state = param.states[rank];
      const float* flag = skip_flag != nullptr ? (*skip_flag)[rank].as<float>() : nullptr;
      launch_for(work.launches[rank], {weight.device(), weight.dtype, &rule, flag})
          .slots.push_back({weight.data,
                            gradient_of(copies[rank]).data,
                            state.master.data,
                            {state.moments[0].data, state.moments[1].data, state.moments[2].data},
                            state.steps.as<std::int64_t>(),
                            weight.numel()});
      written_.emplace_back(weight.storage.get(), &state);
    }
  }

  void run() {
    for (const auto& [storage, state] : written_) {
      storage->begin_write();
      state->master_version = storage->version();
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
  struct Target {
    Device device;
    DType dtype;
    const UpdateRule* rule;
    const float* skip_flag;

    friend bool operator==(const Target&, const Target&) = default;
  };
  struct Launch {
    Target target;
    std::vector<UpdateSlot> slots;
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

  static Launch& launch_for(std::vector<Launch>& launches, const Target& target) {
    for (Launch& launch : launches) {
      if (launch.target == target) return launch;
    }
    return launches.emplace_back(Launch{target, {}});
  }

  static void issue(const Work& work, int rank) {
    for (const auto& [target, slots] : work.launches[rank]) {
      const Span span("optimizer step", target.device, work.mesh != nullptr ? rank : caller_row);
      queue_of(target.device).update(target.dtype, *target.rule, slots, target.skip_flag);
    }
  }

  std::vector<std::shared_ptr<Work>> works_;
  std::vector<std::pair<Storage*, ShardState*>> written_;
};

}  // namespace lockstep::detail
