#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "lockstep/optim/adaptive.hpp"

namespace lockstep::detail {

/// Returns the part of a rule that all three optimizers have.
inline UpdateRule adaptive_rule(UpdateKernel kernel, const Settings& settings) {
  return UpdateRule{.kernel = kernel,
                    .lr = settings.lr,
                    .weight_decay = settings.number("weight_decay"),
                    .maximize = settings.flag("maximize"),
                    .eps = settings.number("eps")};
}

class RmspropMethod final : public MultiTensorMethod {
 public:
  RmspropMethod() : MultiTensorMethod({"square_avg", "momentum_buffer", "grad_avg"}) {}

  std::size_t state_count(const Settings& settings) const override {
    return settings.flag("centered") ? 3 : settings.number("momentum") != 0 ? 2 : 1;
  }

 private:
  UpdateRule rule(const Settings& settings) const override {
    UpdateRule result = adaptive_rule(UpdateKernel::rmsprop, settings);
    result.beta2 = settings.number("alpha");
    result.momentum = settings.number("momentum");
    result.centered = settings.flag("centered");
    return result;
  }
};

class AdagradMethod final : public MultiTensorMethod {
 public:
  AdagradMethod() : MultiTensorMethod({"sum"}) {}

 private:
  UpdateRule rule(const Settings& settings) const override {
    UpdateRule result = adaptive_rule(UpdateKernel::adagrad, settings);
    result.lr_decay = settings.number("lr_decay");
    result.initial_accumulator_value = settings.number("initial_accumulator_value");
    return result;
  }
};

class AdadeltaMethod final : public MultiTensorMethod {
 public:
  AdadeltaMethod() : MultiTensorMethod({"square_avg", "acc_delta"}) {}

 private:
  UpdateRule rule(const Settings& settings) const override {
    UpdateRule result = adaptive_rule(UpdateKernel::adadelta, settings);
    result.beta2 = settings.number("rho");
    return result;
  }
};

/// Adds a group whose numbers must all be 0 or more. The weight of a running mean is also at
/// most 1.
inline void add_adaptive_group(const optim::Optimizer& optimizer, const ParameterList& parameters,
                               const Settings& group) {
  OptimizerCore& core = *core_of(optimizer);
  for_each_setting(group, [&](const std::string& name, double value) {
    check_setting(core.name, name.c_str(), value);
    if (value > 1 && (name == "alpha" || name == "rho")) {
      fail(core.name, ": ", name, " is ", value, "; it must be from 0 to 1");
    }
  });
  core.add_group(parameters, group);
}

}  // namespace lockstep::detail

namespace lockstep::optim {

LOCKSTEP_INLINE RMSprop::RMSprop(const ParameterList& parameters, const RMSpropOptions& options)
    : Optimizer("RMSprop", std::make_shared<detail::RmspropMethod>(), options.skip_nonfinite,
                options.sharded),
      defaults_(options) {
  add_group(parameters);
}

LOCKSTEP_INLINE void RMSprop::add_group(const ParameterList& parameters,
                                        const RMSpropGroupOptions& options) {
  const detail::Settings group{
      options.lr.value_or(defaults_.lr),
      {{"alpha", options.alpha.value_or(defaults_.alpha)},
       {"eps", options.eps.value_or(defaults_.eps)},
       {"weight_decay", options.weight_decay.value_or(defaults_.weight_decay)},
       {"momentum", options.momentum.value_or(defaults_.momentum)},
       {"centered", options.centered.value_or(defaults_.centered)},
       {"maximize", options.maximize.value_or(defaults_.maximize)}}};
  detail::add_adaptive_group(*this, parameters, group);
}

LOCKSTEP_INLINE Adagrad::Adagrad(const ParameterList& parameters, const AdagradOptions& options)
    : Optimizer("Adagrad", std::make_shared<detail::AdagradMethod>(), options.skip_nonfinite,
                options.sharded),
      defaults_(options) {
  add_group(parameters);
}

LOCKSTEP_INLINE void Adagrad::add_group(const ParameterList& parameters,
                                        const AdagradGroupOptions& options) {
  const detail::Settings group{
      options.lr.value_or(defaults_.lr),
      {{"lr_decay", options.lr_decay.value_or(defaults_.lr_decay)},
       {"weight_decay", options.weight_decay.value_or(defaults_.weight_decay)},
       {"initial_accumulator_value",
        options.initial_accumulator_value.value_or(defaults_.initial_accumulator_value)},
       {"eps", options.eps.value_or(defaults_.eps)},
       {"maximize", options.maximize.value_or(defaults_.maximize)}}};
  detail::add_adaptive_group(*this, parameters, group);
}

LOCKSTEP_INLINE Adadelta::Adadelta(const ParameterList& parameters, const AdadeltaOptions& options)
    : Optimizer("Adadelta", std::make_shared<detail::AdadeltaMethod>(), options.skip_nonfinite,
                options.sharded),
      defaults_(options) {
  add_group(parameters);
}

LOCKSTEP_INLINE void Adadelta::add_group(const ParameterList& parameters,
                                         const AdadeltaGroupOptions& options) {
  const detail::Settings group{
      options.lr.value_or(defaults_.lr),
      {{"rho", options.rho.value_or(defaults_.rho)},
       {"eps", options.eps.value_or(defaults_.eps)},
       {"weight_decay", options.weight_decay.value_or(defaults_.weight_decay)},
       {"maximize", options.maximize.value_or(defaults_.maximize)}}};
  detail::add_adaptive_group(*this, parameters, group);
}

}  // namespace lockstep::optim
