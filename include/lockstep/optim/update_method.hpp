#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/optim/settings.hpp"
#include "lockstep/optim/shard.hpp"

namespace lockstep::detail {

/// The arithmetic of one kind of optimizer. `OptimizerCore` does everything else: the checks, the
/// groups, the memory for state and master weights, and the loop over the replicas.
class UpdateMethod {
 public:
  explicit UpdateMethod(std::vector<std::string> state_names)
      : state_names_(std::move(state_names)) {}
  UpdateMethod(const UpdateMethod&) = delete;
  UpdateMethod& operator=(const UpdateMethod&) = delete;
  virtual ~UpdateMethod() = default;

  /// The names of the arrays that the method keeps for each parameter, which end their keys in a
  /// checkpoint. The arrays start as zeros. The names "step", "master" and "loaded" are taken.
  const std::vector<std::string>& state_names() const { return state_names_; }

  /// Returns how many of those arrays, from the first on, are needed with these settings.
  virtual std::size_t state_count(const Settings& /*settings*/) const {
    return state_names_.size();
  }

  /// Queues one step for some shards of one parameter group. There is at least one, and all have
  /// the same device and element type. For each shard the step adds 1 to `steps`, and updates the
  /// state and the weights. Where there are master weights, it updates those and rounds them into
  /// `weight`.
  ///
  /// `skip_flag`, if it is defined, is one float on the same device. If it is not zero when the
  /// work runs, the step must change nothing. Reading it on the host would stall the queue.
  ///
  /// With CPU devices the replicas' threads call this at the same time. An exception leaves the
  /// shards of earlier calls updated, so a method that allocates can fail halfway through a step.
  virtual void update(const Settings& settings, std::span<const ParameterShard> shards,
                      const Array& skip_flag) const = 0;

  /// Whether the queued work also changes nothing after an abort that came too late for the skip
  /// flag. If not, such an abort voids the weights, and they are refused until they are loaded
  /// again.
  virtual bool checks_for_aborts() const { return false; }

  /// Whether each element's update depends on that element alone. If not, every shard must be a
  /// whole parameter.
  virtual bool is_elementwise() const { return true; }

  /// Whether `update` runs a user's tensor operations, which may draw random numbers or throw. Each
  /// call then runs as a replica on the shard's device, and all replicas make the same draws.
  virtual bool calls_operations() const { return false; }

 private:
  std::vector<std::string> state_names_;
};

/// A method that the back ends implement in `Kernels::update`, which takes many shards in one
/// launch and allocates no device memory. It has room for three arrays of state.
class MultiTensorMethod : public UpdateMethod {
 public:
  using UpdateMethod::UpdateMethod;

  bool checks_for_aborts() const final { return true; }

  void update(const Settings& settings, std::span<const ParameterShard> shards,
              const Array& skip_flag) const final {
    std::vector<UpdateEntry> entries;
    entries.reserve(shards.size());
    for (const auto& [weight, gradient, state] : shards) {
      UpdateEntry& entry =
          entries.emplace_back(UpdateEntry{.weight = weight.data,
                                           .grad = gradient.data,
                                           .master = state->master.data,
                                           .steps = state->steps.as<std::int64_t>(),
                                           .count = state->range.count});
      for (std::size_t i = 0; i < state->arrays.size(); ++i) entry.state[i] = state->arrays[i].data;
    }
    const Array& first = shards.front().weight;
    first.queue().update(first.dtype, rule(settings), entries, skip_flag.as<float>());
  }

 private:
  /// Translates the settings into the kernel's arguments.
  virtual UpdateRule rule(const Settings& settings) const = 0;
};

}  // namespace lockstep::detail
