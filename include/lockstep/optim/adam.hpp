#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/optim/optimizer.hpp"

namespace lockstep::detail {

class AdamMethod final : public MultiTensorMethod {
 public:
  explicit AdamMethod(bool decouples_decay)
      : MultiTensorMethod({"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}),
        decouples_decay_(decouples_decay) {}

  std::size_t state_count(const Settings& settings) const override {
    return settings.flag("amsgrad") ? 3 : 2;
  }

 private:
  UpdateRule rule(const Settings& settings) const override {
    return {.kernel = UpdateKernel::adam,
            .lr = settings.lr,
            .weight_decay = settings.number("weight_decay"),
            .maximize = settings.flag("maximize"),
            .beta1 = settings.number("beta1"),
            .beta2 = settings.number("beta2"),
            .eps = settings.number("eps"),
            .decoupled_decay = decouples_decay_,
            .amsgrad = settings.flag("amsgrad")};
  }

  bool decouples_decay_;
};

}  // namespace lockstep::detail

namespace lockstep::optim {

/// The options of `Adam`. No number may be negative.
struct AdamOptions {
  /// The learning rate.
  double lr = 1e-3;
  /// The old value's weight in the running means of the gradient and of its square. Each is below
  /// 1.
  std::pair<double, double> betas{0.9, 0.999};
  /// Is added to the denominator, after the root.
  double eps = 1e-8;
  /// This times the weight is added to the gradient.
  double weight_decay = 0;
  /// Divides by the greatest mean square so far, and not by the latest.
  bool amsgrad = false;
  /// Climbs the gradient.
  bool maximize = false;
  /// Skips the step on all replicas if a gradient has a NaN or an infinity. To find that out,
  /// `step()` waits for the device.
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

/// The options of `AdamW`.
struct AdamWOptions {
  /// `lr`, `betas` and `eps` are as in `AdamOptions`.
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  /// Each step first multiplies the weight by `1 - lr * weight_decay`.
  double weight_decay = 1e-2;
  /// `amsgrad`, `maximize` and `skip_nonfinite` are as in `AdamOptions`.
  bool amsgrad = false;
  bool maximize = false;
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

/// An option that a group leaves out has the value that the optimizer was given.
struct AdamGroupOptions {
  /// `lr`, `betas`, `eps`, `weight_decay`, `amsgrad` and `maximize` are as in the optimizer's
  /// options.
  std::optional<double> lr{};
  std::pair<std::optional<double>, std::optional<double>> betas{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<bool> amsgrad{};
  std::optional<bool> maximize{};
};

/// Steps by `lr * mean / (sqrt(mean_square) + eps)`, with running means of each element's gradient
/// and of its square, both corrected for their start at 0.
class Adam : public Optimizer {
 public:
  explicit Adam(const ParameterList& parameters, const AdamOptions& options = {})
      : Adam("Adam", false, parameters, options) {}

  /// Adds further parameters, as a group with its own options.
  void add_group(const ParameterList& parameters, const AdamGroupOptions& options = {}) {
    const detail::Settings group{
        options.lr.value_or(defaults_.lr),
        {{"weight_decay", options.weight_decay.value_or(defaults_.weight_decay)},
         {"maximize", options.maximize.value_or(defaults_.maximize)},
         {"beta1", options.betas.first.value_or(defaults_.betas.first)},
         {"beta2", options.betas.second.value_or(defaults_.betas.second)},
         {"eps", options.eps.value_or(defaults_.eps)},
         {"amsgrad", options.amsgrad.value_or(defaults_.amsgrad)}}};
    detail::OptimizerCore& core = *detail::core_of(*this);
    detail::check_setting(core.name, "lr", group.lr);
    detail::check_setting(core.name, "the first of betas", group.number("beta1"), 1);
    detail::check_setting(core.name, "the second of betas", group.number("beta2"), 1);
    detail::check_setting(core.name, "eps", group.number("eps"));
    detail::check_setting(core.name, "weight_decay", group.number("weight_decay"));
    core.add_group(parameters, group);
  }

 protected:
  Adam(const char* name, bool decouples_decay, const ParameterList& parameters,
       const AdamOptions& options)
      : Optimizer(name, std::make_shared<detail::AdamMethod>(decouples_decay),
                  options.skip_nonfinite, options.sharded),
        defaults_(options) {
    add_group(parameters);
  }

 private:
  AdamOptions defaults_;
};

/// Adam whose weight decay shrinks the weights directly, and not through the gradient.
/// ```cpp
/// ls::optim::AdamW adamw(net.parameters(), {.lr = 3e-4, .betas = {0.9, 0.95}});
/// ```
class AdamW : public Adam {
 public:
  explicit AdamW(const ParameterList& parameters, const AdamWOptions& options = {})
      : Adam("AdamW", true, parameters,
             {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad,
              options.maximize, options.skip_nonfinite, options.sharded}) {}
};

}  // namespace lockstep::optim
