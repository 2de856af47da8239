#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "lockstep/optim/decays.hpp"

namespace lockstep::optim {

LOCKSTEP_INLINE ConstantLR::ConstantLR(Optimizer& optimizer, const ConstantLROptions& options)
    : Schedule("ConstantLR", optimizer), options_(options) {
  check_count("total_iters", options.total_iters);
  if (!(options.factor >= 0 && options.factor <= 1)) {
    detail::fail("ConstantLR: factor is ", options.factor, "; it must be from 0 to 1");
  }
  apply(0);
}

LOCKSTEP_INLINE void ConstantLR::adjust(detail::Settings& settings, double initial_lr,
                                        std::int64_t t) const {
  if (t == 0) settings.lr *= options_.factor;
  if (t != options_.total_iters) return;
  settings.lr = options_.factor > 0 ? settings.lr / options_.factor : initial_lr;
}

LOCKSTEP_INLINE MultiStepLR::MultiStepLR(Optimizer& optimizer, const MultiStepLROptions& options)
    : Schedule("MultiStepLR", optimizer), options_(options) {
  detail::check_setting(name(), "gamma", options.gamma);
  for (const std::int64_t milestone : options.milestones) {
    detail::check_setting(name(), "a milestone", static_cast<double>(milestone));
  }
  apply(0);
}

LOCKSTEP_INLINE void MultiStepLR::adjust(detail::Settings& settings, double /*initial_lr*/,
                                         std::int64_t t) const {
  for (const std::int64_t milestone : options_.milestones) {
    if (milestone == t) settings.lr *= options_.gamma;
  }
}

LOCKSTEP_INLINE ExponentialLR::ExponentialLR(Optimizer& optimizer,
                                             const ExponentialLROptions& options)
    : Schedule("ExponentialLR", optimizer), options_(options) {
  if (!(options.gamma > 0 && std::isfinite(options.gamma))) {
    detail::fail("ExponentialLR: gamma is ", options.gamma, "; set it to a factor above 0");
  }
  apply(0);
}

LOCKSTEP_INLINE void ExponentialLR::adjust(detail::Settings& settings, double /*initial_lr*/,
                                           std::int64_t t) const {
  if (t > 0) settings.lr *= options_.gamma;
}

LOCKSTEP_INLINE CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(
    Optimizer& optimizer, const CosineAnnealingWarmRestartsOptions& options)
    : Schedule("CosineAnnealingWarmRestarts", optimizer), options_(options) {
  check_count("T_0", options.T_0);
  check_count("T_mult", options.T_mult);
  detail::check_setting(name(), "eta_min", options.eta_min);
  apply(0);
}

LOCKSTEP_INLINE void CosineAnnealingWarmRestarts::step(double epoch) {
  detail::check_setting(name(), "the epoch", epoch, 1e15);
  const detail::Scoped within(fraction_, epoch - std::floor(epoch));
  move_to(static_cast<std::int64_t>(epoch));
}

LOCKSTEP_INLINE void CosineAnnealingWarmRestarts::adjust(detail::Settings& settings,
                                                         double initial_lr, std::int64_t t) const {
  auto length = static_cast<double>(options_.T_0);
  auto position = static_cast<double>(options_.T_mult == 1 ? t % options_.T_0 : t);
  while (position >= length) {
    position -= length;
    length *= static_cast<double>(options_.T_mult);
  }
  const double height = (1 + std::cos(std::numbers::pi * (position + fraction_) / length)) / 2;
  settings.lr = std::lerp(options_.eta_min, initial_lr, height);
}

}  // namespace lockstep::optim
