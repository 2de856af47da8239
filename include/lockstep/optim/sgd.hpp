#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "lockstep/optim/optimizer.hpp"

namespace lockstep::detail {

class SgdMethod final : public MultiTensorMethod {
 public:
  SgdMethod() : MultiTensorMethod({"momentum_buffer"}) {}

  std::size_t state_count(const Settings& settings) const override {
    return settings.number("momentum") != 0 ? 1 : 0;
  }

 private:
  UpdateRule rule(const Settings& settings) const override {
    return {.kernel = UpdateKernel::sgd,
            .lr = settings.lr,
            .weight_decay = settings.number("weight_decay"),
            .maximize = settings.flag("maximize"),
            .momentum = settings.number("momentum"),
            .dampening = settings.number("dampening"),
            .nesterov = settings.flag("nesterov")};
  }
};

}  // namespace lockstep::detail

namespace lockstep::optim {

/// The options of `SGD`. No number may be negative.
struct SGDOptions {
  /// The learning rate.
  double lr = 1e-3;
  /// The part of the last step's velocity that is kept.
  double momentum = 0;
  /// The part of the gradient that is left out of the velocity, from the second step on.
  double dampening = 0;
  /// This times the weight is added to the gradient.
  double weight_decay = 0;
  /// Steps along `gradient + momentum * velocity`. It needs a momentum, and no dampening.
  bool nesterov = false;
  /// Climbs the gradient.
  bool maximize = false;
  /// Skips the step on all replicas if a gradient has a NaN or an infinity. To find that out,
  /// `step()` waits for the device. A skipped step also puts back the running statistics of the
  /// batch norms that its gradients passed through, and of any other on this thread whose
  /// statistics are no longer finite. For that, batch norms copy their statistics on the device
  /// while such an optimizer exists.
  bool skip_nonfinite = false;
  /// Has each replica keep and update only its share of the state and of the master weights. The
  /// values stay the same, and on a module without replicas it changes nothing. All processes must
  /// set it alike.
  bool sharded = false;
};

/// An option that a group leaves out has the value that the optimizer was given.
struct SGDGroupOptions {
  /// `lr`, `momentum`, `dampening`, `weight_decay`, `nesterov` and `maximize` are as in
  /// `SGDOptions`.
  std::optional<double> lr{};
  std::optional<double> momentum{};
  std::optional<double> dampening{};
  std::optional<double> weight_decay{};
  std::optional<bool> nesterov{};
  std::optional<bool> maximize{};
};

/// Stochastic gradient descent. With a momentum, each step sets `velocity = momentum * velocity +
/// (1 - dampening) * gradient` and subtracts `lr * velocity`. Without one it subtracts `lr *
/// gradient`.
/// ```cpp
/// ls::optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9});
/// ```
class SGD : public Optimizer {
 public:
  explicit SGD(const ParameterList& parameters, const SGDOptions& options = {})
      : Optimizer("SGD", std::make_shared<detail::SgdMethod>(), options.skip_nonfinite,
                  options.sharded),
        defaults_(options) {
    add_group(parameters);
  }

  /// Adds further parameters, as a group with its own options.
  void add_group(const ParameterList& parameters, const SGDGroupOptions& options = {}) {
    const double rate = options.lr.value_or(defaults_.lr);
    const double momentum = options.momentum.value_or(defaults_.momentum);
    const double dampening = options.dampening.value_or(defaults_.dampening);
    const double weight_decay = options.weight_decay.value_or(defaults_.weight_decay);
    const bool nesterov = options.nesterov.value_or(defaults_.nesterov);
    detail::check_setting("SGD", "lr", rate);
    detail::check_setting("SGD", "momentum", momentum);
    detail::check_setting("SGD", "dampening", dampening);
    detail::check_setting("SGD", "weight_decay", weight_decay);
    if (nesterov && (momentum == 0 || dampening != 0)) {
      detail::fail("SGD: nesterov is set with momentum ", momentum, " and dampening ", dampening,
                   "; it needs a momentum above 0 and no dampening");
    }
    const detail::Settings group{rate,
                                 {{"weight_decay", weight_decay},
                                  {"maximize", options.maximize.value_or(defaults_.maximize)},
                                  {"momentum", momentum},
                                  {"dampening", dampening},
                                  {"nesterov", nesterov}}};
    detail::core_of(*this)->add_group(parameters, group);
  }

 private:
  SGDOptions defaults_;
};

}  // namespace lockstep::optim
