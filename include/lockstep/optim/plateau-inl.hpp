#pragma once

#include <algorithm>
#include <limits>

#include "lockstep/optim/plateau.hpp"

namespace lockstep {

LOCKSTEP_INLINE detail::PlateauProgress& detail::progress_of(optim::ReduceLROnPlateau& schedule) {
  return schedule.progress_;
}

namespace optim {

LOCKSTEP_INLINE ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer,
                                                     const ReduceLROnPlateauOptions& options)
    : core_(detail::core_of(optimizer)), options_(options) {
  const char* name = "ReduceLROnPlateau";
  if (options.mode != "min" && options.mode != "max") {
    detail::fail(name, ": mode is '", options.mode, "'; give 'min' or 'max'");
  }
  if (options.threshold_mode != "rel" && options.threshold_mode != "abs") {
    detail::fail(name, ": threshold_mode is '", options.threshold_mode, "'; give 'rel' or 'abs'");
  }
  if (options.min_lr != 0 && !options.min_lrs.empty()) {
    detail::fail(name, ": min_lr is ", options.min_lr, ", and min_lrs is set too; give one");
  }
  detail::check_setting(name, "factor", options.factor, 1);
  detail::check_setting(name, "patience", static_cast<double>(options.patience));
  detail::check_setting(name, "threshold", options.threshold);
  detail::check_setting(name, "cooldown", static_cast<double>(options.cooldown));
  detail::check_setting(name, "eps", options.eps);
  for (const detail::ParameterGroup& group : core_->groups) {
    detail::check_setting(name, "min_lr", least_rate(group.settings));
  }
  progress_.best = (options.mode == "min" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

LOCKSTEP_INLINE void ReduceLROnPlateau::step(double metric) {
  auto& [count, best_metric, bad_steps, cooldown_left] = progress_;
  ++count;
  ++bad_steps;
  if (is_better(metric)) {
    best_metric = metric;
    bad_steps = 0;
  }
  if (cooldown_left > 0) {
    --cooldown_left;
    bad_steps = 0;
  }
  if (bad_steps <= options_.patience) return;
  for (detail::ParameterGroup& group : core_->groups) {
    const double rate = std::max(group.settings.lr * options_.factor, least_rate(group.settings));
    if (group.settings.lr - rate <= options_.eps) continue;
    group.settings.lr = rate;
    group.note_rate_from(detail::RateSource::user);  // A later schedule goes on from this rate.
  }
  cooldown_left = options_.cooldown;
  bad_steps = 0;
}

LOCKSTEP_INLINE bool ReduceLROnPlateau::is_better(double metric) const {
  const bool falls = options_.mode == "min";
  const double margin = falls ? -options_.threshold : options_.threshold;
  const double goal = options_.threshold_mode == "rel" ? best() * (1 + margin) : best() + margin;
  return falls ? metric < goal : metric > goal;
}

LOCKSTEP_INLINE double ReduceLROnPlateau::least_rate(const detail::Settings& group) const {
  return detail::rate_of_group("ReduceLROnPlateau", "min_lrs", options_.min_lrs, options_.min_lr,
                               *core_, group);
}

}  // namespace optim
}  // namespace lockstep
