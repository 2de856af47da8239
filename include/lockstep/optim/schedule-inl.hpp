#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/warning.hpp"
#include "lockstep/optim/schedule.hpp"

namespace lockstep::detail {

/// Allows for the rounding that a schedule gathers as it scales the rate step by step.
inline bool is_same_rate(double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(b); }

LOCKSTEP_INLINE double rate_of_group(const char* schedule, const char* option,
                                     const std::vector<double>& each, double all,
                                     const OptimizerCore& core, const Settings& group) {
  if (each.empty()) return all;
  if (each.size() != core.groups.size()) {
    fail(schedule, ": ", option, " has ", each.size(), " rates, but the optimizer has ",
         core.groups.size(), " groups; give one for each");
  }
  std::size_t index = 0;
  while (&core.groups[index].settings != &group) ++index;
  return each[index];
}

}  // namespace lockstep::detail

namespace lockstep::optim {

LOCKSTEP_INLINE void Schedule::resume_at(std::int64_t steps_taken) {
  steps_ = steps_taken;
  ++core_->schedules_resumed;
  for (detail::ParameterGroup& group : core_->groups) {
    group.is_restart_in_doubt = false;
    if (steps_taken == 0) continue;
    if (const auto before = std::exchange(group.before_restart, std::nullopt)) {
      group.settings = before->settings;
      group.initial_lr = before->initial_lr;
    }
    if (group.rate_source != detail::RateSource::user) {
      group.rate_source = detail::RateSource::schedule;
    }
  }
}

LOCKSTEP_INLINE void Schedule::set_groups(std::int64_t t, bool is_new) {
  for (detail::ParameterGroup& group : core_->groups) {
    if (!group.initial_lr) group.initial_lr = group.settings.lr;
    if (is_new) {
      choose_first_rate(group);
    } else if (std::exchange(group.is_restart_in_doubt, false)) {
      detail::warn_once(detail::concat(
          name_, ": built after load_checkpoint, it has started again from the initial rate of ",
          *group.initial_lr, "; to go on with the saved run, build it first and pass it to ",
          "load_checkpoint, or call resume_at(steps); resume_at(0) confirms the new start"));
    }
    adjust(group.settings, *group.initial_lr, t);
    group.rate_source = is_new ? detail::RateSource::new_schedule : detail::RateSource::schedule;
    if (is_new) continue;
    group.before_restart.reset();
    group.is_rate_loaded = false;
  }
  steps_ = t;
}

LOCKSTEP_INLINE void Schedule::choose_first_rate(detail::ParameterGroup& group) const {
  using detail::RateSource;
  const double rate = group.settings.lr;
  const bool has_changed = !detail::is_same_rate(rate, *group.initial_lr);
  const bool is_spent = has_changed && (rate == 0 || detail::is_same_rate(rate, lowest_rate()));
  const detail::ParameterGroup::Rates found{group.settings, *group.initial_lr};
  if (group.rate_source == RateSource::user) {
    if (group.is_rate_loaded) group.before_restart = found;
    group.initial_lr = rate;
  } else if (group.rate_source == RateSource::checkpoint ||
             (group.rate_source == RateSource::schedule && is_spent)) {
    group.before_restart = found;
    group.is_restart_in_doubt = group.rate_source == RateSource::checkpoint && has_changed;
    group.settings.lr = *group.initial_lr;
  } else if (group.rate_source == RateSource::schedule && has_changed && scales_current_rate()) {
    // A program may well mean one schedule to go on from where another has left the rate.
    detail::warn_once(detail::concat(
        name_, ": it starts from the rate that an earlier schedule has left, and not from ",
        *group.initial_lr, "; before building it, call set_lr with the rate to start from, which ",
        "may be the optimizer's lr()"));
  }
}

}  // namespace lockstep::optim
