#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/optim/grad_scaler.hpp"
#include "lockstep/optim/lbfgs.hpp"
#include "lockstep/optim/scaler_core.hpp"

namespace lockstep {
namespace detail {

inline DeviceNumber checked_scale(const char* operation, const char* name, double scale) {
  if (!(scale >= LossScale::least && scale <= LossScale::greatest)) {
    fail(operation, ": ", name, " is ", scale, "; it must be a positive number that a float holds");
  }
  return DeviceNumber(double{static_cast<float>(scale)});
}

/// Gives the scaler new options, if all are allowed.
inline void set_scaler_options(ScalerCore& core, const optim::GradScalerOptions& options) {
  if (!(options.growth_factor > 1 && std::isfinite(options.growth_factor))) {
    fail("GradScaler: growth_factor is ", options.growth_factor, "; it must be more than 1");
  }
  if (!(options.backoff_factor > 0 && options.backoff_factor < 1)) {
    fail("GradScaler: backoff_factor is ", options.backoff_factor, "; it must be between 0 and 1");
  }
  if (options.growth_interval < 1) {
    fail("GradScaler: growth_interval is ", options.growth_interval, "; it must be 1 or more");
  }
  core.options = options;
}

template <class Value>
void set_scaler_option(ScalerCore& core, Value optim::GradScalerOptions::* option, Value value) {
  optim::GradScalerOptions options = core.options;
  options.*option = value;
  set_scaler_options(core, options);
}

LOCKSTEP_INLINE void resume_scaler(optim::GradScaler& scaler, const optim::GradScalerOptions& saved,
                                   std::int64_t growth_tracker) {
  ScalerCore& core = *scaler.core_;
  const DeviceNumber scale = checked_scale("GradScaler", "the scale", saved.init_scale);
  set_scaler_options(core, saved);
  core.scale = LossScale{scale, DeviceNumber(static_cast<double>(growth_tracker))};
  core.is_resumed = true;
  core.is_scale_compared = false;
}

}  // namespace detail

namespace optim {

LOCKSTEP_INLINE GradScaler::GradScaler(const GradScalerOptions& options)
    : core_(std::make_unique<detail::ScalerCore>()) {
  core_->scale.scale = detail::checked_scale("GradScaler", "init_scale", options.init_scale);
  detail::set_scaler_options(*core_, options);
}

LOCKSTEP_INLINE GradScaler::GradScaler(GradScaler&&) noexcept = default;
LOCKSTEP_INLINE GradScaler& GradScaler::operator=(GradScaler&&) noexcept = default;
LOCKSTEP_INLINE GradScaler::~GradScaler() = default;

LOCKSTEP_INLINE detail::Var GradScaler::scaled(const detail::Var& outputs) const {
  const detail::Var loss = detail::widened(outputs);
  if (!is_enabled()) return loss;
  core_->has_scaled = true;
  const detail::Array factor = core_->scale.scale.on(loss.device());
  return detail::mul(loss, detail::Var(detail::converted(factor, factor.strides, loss.dtype())));
}

LOCKSTEP_INLINE void GradScaler::unscale_(Optimizer& optimizer) {
  constexpr const char* name = "GradScaler::unscale_";
  detail::refuse_inside_replica(name, "call it after backward(), outside run()");
  if (!is_enabled()) return;
  const std::shared_ptr<detail::OptimizerCore>& core = detail::core_of(optimizer);
  const detail::ReplicaGroup processes = detail::group_across_processes(*core);
  processes.reporting_failure([&] {
    detail::ScalerCore::Progress& progress = core_->progress_of(name, core);
    const std::vector<detail::Var> reached = detail::ScalerCore::reached_parameters(name, *core);
    if (core_->unscale(name, reached, progress, processes)) return;
    detail::fail(name, ": it has already been called on this ", core->name,
                 " since the last update(); call it once, after the last backward");
  });
}

LOCKSTEP_INLINE void GradScaler::step(Optimizer& optimizer) {
  constexpr const char* name = "GradScaler::step";
  detail::refuse_inside_replica(name, "call it after backward(), outside run()");
  if (dynamic_cast<LBFGS*>(&optimizer) != nullptr) {
    detail::fail(name, ": LBFGS needs a closure, which a scaler does not take; call ",
                 "step(closure) on the LBFGS itself, with a loss that is not scaled");
  }
  if (!is_enabled()) {
    optimizer.step();
    return;
  }
  const std::shared_ptr<detail::OptimizerCore>& core = detail::core_of(optimizer);
  const detail::ReplicaGroup processes = detail::group_across_processes(*core);
  detail::OverflowSkipFlags flags;
  detail::ScalerCore::Progress* progress = nullptr;
  processes.reporting_failure([&] {
    progress = &core_->progress_of(name, core);
    const std::vector<detail::Var> reached = detail::ScalerCore::reached_parameters(name, *core);
    if (reached.empty()) {
      detail::fail(name, ": no parameter of this ", core->name, " has a gradient to check; call ",
                   "scaler.scale(loss).backward() first, or leave this optimizer's step out");
    }
    if (!core_->unscale(name, reached, *progress, processes))
      core_->check_again(reached, *progress);
    flags.attach(reached, progress->overflow);
  });
  optimizer.step();
  progress->has_stepped = true;
}

LOCKSTEP_INLINE void GradScaler::update() {
  constexpr const char* name = "GradScaler::update";
  detail::refuse_inside_replica(name, "call it after step(), outside run()");
  if (!is_enabled()) return;
  core_->require_scaled(name);
  detail::Array overflows;
  for (const detail::ScalerCore::Progress& progress : core_->iteration) {
    if (!progress.overflow.defined()) continue;
    if (!overflows.defined()) {
      overflows = progress.overflow;
      continue;
    }
    const Device device = overflows.device();
    overflows = detail::computed_number<detail::math::Add>(
        device, overflows, detail::DeviceNumber(progress.overflow).on(device));
  }
  if (!overflows.defined()) {
    detail::fail(name, ": no gradients have been checked since the last update(); call it once ",
                 "in an iteration, after scaler.step(optimizer)");
  }
  core_->scale = core_->scale.next(overflows, get_growth_factor(), get_backoff_factor(),
                                   get_growth_interval());
  core_->end_iteration();
}

LOCKSTEP_INLINE void GradScaler::update(double new_scale) {
  constexpr const char* name = "GradScaler::update";
  detail::refuse_inside_replica(name, "call it after step(), outside run()");
  if (!is_enabled()) return;
  core_->scale.scale = detail::checked_scale(name, "new_scale", new_scale);
  core_->is_scale_compared = false;
  core_->end_iteration();
}

LOCKSTEP_INLINE void GradScaler::update(const Tensor<float>& new_scale) {
  constexpr const char* name = "GradScaler::update";
  detail::refuse_inside_replica(name, "call it after step(), outside run()");
  if (!is_enabled()) return;
  const detail::Var& given = detail::var(new_scale);
  if (given.numel() != 1) {
    detail::fail<ShapeError>(name, ": new_scale has shape ", given.shape(), "; give one element");
  }
  if (given.requires_grad()) detail::fail(name, ": new_scale requires a gradient; detach() it");
  const detail::Array one = detail::relabelled(given.array(), {});
  const detail::DeviceNumber copy(detail::converted(one, one.strides, DType::float64));
  if (one.device().is_cpu()) return update(copy.read());
  core_->scale.scale = copy;
  core_->is_scale_compared = false;
  core_->end_iteration();
}

LOCKSTEP_INLINE double GradScaler::get_scale() const {
  return is_enabled() ? core_->scale.scale.read() : 1;
}
LOCKSTEP_INLINE std::int64_t GradScaler::get_growth_tracker() const {
  return static_cast<std::int64_t>(core_->scale.growth_tracker.read());
}
LOCKSTEP_INLINE double GradScaler::get_growth_factor() const {
  return core_->options.growth_factor;
}
LOCKSTEP_INLINE void GradScaler::set_growth_factor(double new_factor) {
  detail::set_scaler_option(*core_, &GradScalerOptions::growth_factor, new_factor);
}
LOCKSTEP_INLINE double GradScaler::get_backoff_factor() const {
  return core_->options.backoff_factor;
}
LOCKSTEP_INLINE void GradScaler::set_backoff_factor(double new_factor) {
  detail::set_scaler_option(*core_, &GradScalerOptions::backoff_factor, new_factor);
}
LOCKSTEP_INLINE std::int64_t GradScaler::get_growth_interval() const {
  return core_->options.growth_interval;
}
LOCKSTEP_INLINE void GradScaler::set_growth_interval(std::int64_t new_interval) {
  detail::set_scaler_option(*core_, &GradScalerOptions::growth_interval, new_interval);
}
LOCKSTEP_INLINE bool GradScaler::is_enabled() const { return core_->options.enabled; }

}  // namespace optim
}  // namespace lockstep
