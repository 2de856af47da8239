#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <utility>

#include "lockstep/optim/optimizer_core.hpp"

namespace lockstep {
namespace optim {
class Optimizer;
}
namespace detail {

inline const std::shared_ptr<OptimizerCore>& core_of(const optim::Optimizer& optimizer);

/// Refuses NaN too.
LOCKSTEP_ENTRY void check_setting(const char* operation, const char* name, double value,
                                  double below = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < below) return;
  fail(operation, ": ", name, " is ", value, "; it must be 0 or more, and ",
       below < std::numeric_limits<double>::infinity() ? concat("below ", below) : "finite");
}

}  // namespace detail

namespace optim {

/// What all optimizers have. One may be made before or after its module is wrapped or moved.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Updates every copy of each parameter that has a gradient. Returns false if `skip_nonfinite`
  /// made it leave them all alone.
  bool step() { return core_->step(); }
  /// Makes the gradients absent.
  void zero_grad() { core_->clear_gradients(); }

  std::size_t group_count() const { return core_->groups.size(); }
  double lr(std::size_t group = 0) const { return settings("lr", group).lr; }
  /// For every group.
  void set_lr(double rate) {
    for (std::size_t group = 0; group < group_count(); ++group) set_lr(rate, group);
  }
  void set_lr(double rate, std::size_t group) {
    detail::check_setting("set_lr", "lr", rate);
    settings("set_lr", group).lr = rate;
  }

 protected:
  Optimizer(const char* name, std::shared_ptr<const detail::UpdateMethod> method,
            bool skip_nonfinite)
      : core_(std::make_shared<detail::OptimizerCore>()) {
    core_->name = name;
    core_->method = std::move(method);
    core_->skips_nonfinite = skip_nonfinite;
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
