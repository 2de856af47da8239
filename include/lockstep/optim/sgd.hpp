#pragma once

#include <optional>

#include "lockstep/optim/optimizer.hpp"

namespace lockstep::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
  /// Skips a step, on all replicas, if a gradient has a NaN or an infinity. Waits for the device.
  bool skip_nonfinite = false;
};

/// What a group leaves out, it takes from the optimizer's options.
struct SGDGroupOptions {
  std::optional<double> lr{};
  std::optional<double> momentum{};
  std::optional<double> dampening{};
  std::optional<double> weight_decay{};
  std::optional<bool> nesterov{};
  std::optional<bool> maximize{};
};

class SGD : public Optimizer {
 public:
  explicit SGD(const ParameterList& parameters, const SGDOptions& options = {})
      : Optimizer("SGD", options.skip_nonfinite), defaults_(options) {
    add_group(parameters);
  }

  void add_group(const ParameterList& parameters, const SGDGroupOptions& options = {}) {
    const detail::UpdateRule rule{
        .optimizer = detail::Optimizer::sgd,
        .lr = options.lr.value_or(defaults_.lr),
        .weight_decay = options.weight_decay.value_or(defaults_.weight_decay),
        .maximize = options.maximize.value_or(defaults_.maximize),
        .momentum = options.momentum.value_or(defaults_.momentum),
        .dampening = options.dampening.value_or(defaults_.dampening),
        .nesterov = options.nesterov.value_or(defaults_.nesterov)};
    detail::check_setting("SGD", "lr", rule.lr);
    detail::check_setting("SGD", "momentum", rule.momentum);
    detail::check_setting("SGD", "dampening", rule.dampening);
    detail::check_setting("SGD", "weight_decay", rule.weight_decay);
    if (rule.nesterov && (rule.momentum == 0 || rule.dampening != 0)) {
      detail::fail("SGD: nesterov is set with momentum ", rule.momentum, " and dampening ",
                   rule.dampening, "; it needs a momentum above 0 and no dampening");
    }
    detail::core_of(*this)->add_group(parameters, rule);
  }

 private:
  SGDOptions defaults_;
};

}  // namespace lockstep::optim
