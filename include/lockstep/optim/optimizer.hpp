#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "lockstep/optim/optimizer_core.hpp"

// An `Optimizer` is a handle on an `OptimizerCore` (optimizer_core.hpp), which holds the parameter
// groups. A group has `Settings` (settings.hpp), and a `ParamState` (param_state.hpp) for each
// parameter, with the state of each of its shards (shard.hpp). By default a shard is one replica's
// whole copy. Backward has already summed the gradients over the replicas, so all replicas apply
// the same update and stay equal without a broadcast. Under `.sharded` a shard is what one device
// owns (distributed/ownership.hpp), and an all-gather of the weights ends the step.
//
// `step()` checks the gradients and allocates all missing state. A `Step` (step.hpp) then hands
// each device's shards to the `UpdateMethod` (update_method.hpp), which does the arithmetic. A new
// optimizer is an `UpdateMethod` and a subclass of `Optimizer` that adds a group, as in sgd.hpp.
// Schedules (schedule.hpp) and checkpoints then work with it unchanged.
namespace lockstep {
namespace optim {
class Optimizer;
}
namespace detail {

inline const std::shared_ptr<OptimizerCore>& core_of(const optim::Optimizer& optimizer);

}  // namespace detail

namespace optim {

/// The base of all optimizers. One may be made before or after its module is wrapped or moved. It
/// is called outside `run`, and leaves all replicas with the same weights. A 16-bit parameter is
/// updated through master weights in float. See docs/optimizers.md.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Updates every copy of each parameter that has a gradient. Returns false if the step was
  /// skipped because of `skip_nonfinite`, which also puts batch norms' running statistics back.
  bool step() { return core_->step(); }
  /// Removes the gradients, as PyTorch's `set_to_none=True` does.
  void zero_grad() { core_->clear_gradients(); }

  /// Returns the number of parameter groups. The constructor's parameters are group 0.
  std::size_t group_count() const { return core_->groups.size(); }
  /// Returns a group's present learning rate.
  double lr(std::size_t group = 0) const { return settings("lr", group).lr; }
  /// Sets the rate of every group, or of the one that is given. It may not be negative.
  void set_lr(double rate) {
    for (std::size_t group = 0; group < group_count(); ++group) set_lr(rate, group);
  }
  void set_lr(double rate, std::size_t group) {
    detail::check_setting("set_lr", "lr", rate);
    settings("set_lr", group).lr = rate;
    core_->groups[group].note_rate_from(detail::RateSource::user);
  }

 protected:
  Optimizer(const char* name, std::shared_ptr<const detail::UpdateMethod> method,
            bool skip_nonfinite, bool sharded = false)
      : core_(std::make_shared<detail::OptimizerCore>()) {
    core_->name = name;
    core_->method = std::move(method);
    core_->skips_nonfinite = skip_nonfinite;
    core_->is_sharded = sharded;
  }

 private:
  friend const std::shared_ptr<detail::OptimizerCore>& detail::core_of(
      const optim::Optimizer& optimizer);

  detail::Settings& settings(const char* operation, std::size_t group) const {
    if (group >= group_count()) {
      detail::fail(operation, ": there is no group ", group, "; this optimizer has ",
                   group_count());
    }
    return core_->groups[group].settings;
  }

  std::shared_ptr<detail::OptimizerCore> core_;
};

}  // namespace optim

inline const std::shared_ptr<detail::OptimizerCore>& detail::core_of(
    const optim::Optimizer& optimizer) {
  return optimizer.core_;
}

}  // namespace lockstep
