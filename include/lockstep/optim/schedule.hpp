#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/optim/optimizer.hpp"

namespace lockstep::detail {

/// Returns the entry of `each` for one of the optimizer's groups, or `all` if `each` is empty. It
/// throws unless there is one entry for each group.
double rate_of_group(const char* schedule, const char* option, const std::vector<double>& each,
                     double all, const OptimizerCore& core, const Settings& group);

}  // namespace lockstep::detail

namespace lockstep::optim {

/// Changes an optimizer's rates over time. As in PyTorch, constructing a schedule sets the rates
/// for step 0. Most schedules scale the current rate, so the factors of two on one optimizer
/// multiply.
///
/// A new schedule goes back to the rate that the user set if the present one comes from a
/// checkpoint, or is one that it could not lower, as when an earlier cosine has ended at 0. See
/// docs/checkpoints.md#schedules.
class Schedule {
 public:
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  Schedule(Schedule&&) = default;
  Schedule& operator=(Schedule&&) = default;
  virtual ~Schedule() = default;

  /// Moves every group's rate on by one step. Call this after the optimizer's step, or once an
  /// epoch.
  void step() { apply(steps_ + 1); }
  /// Returns how often `step` has been called.
  std::int64_t steps() const { return steps_; }
  /// Sets that count. The rates are part of the optimizer's state, so they stay as they are, or go
  /// back to the loaded ones if the schedule was built after `load_checkpoint`.
  void resume_at(std::int64_t steps_taken);
  /// Returns the schedule's kind, such as "StepLR".
  const char* name() const { return name_; }

 protected:
  Schedule(const char* kind, Optimizer& optimizer)
      : name_(kind), core_(detail::core_of(optimizer)) {}

  /// Changes one group's settings for step `t`. `initial_lr` is its rate before any schedule.
  virtual void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const = 0;

  /// Sets every group for step `t`. Each schedule's constructor ends with `apply(0)`.
  void apply(std::int64_t t) { set_groups(t, t == 0); }
  /// Does so for a schedule that is under way, even if `t` is 0, so the initial rates stay.
  void move_to(std::int64_t t) { set_groups(t, false); }

  const detail::OptimizerCore& core() const { return *core_; }

  void check_count(const char* option, std::int64_t count) const {
    if (count < 1) detail::fail(name_, ": ", option, " is ", count, "; set it to 1 or more");
  }

 private:
  friend class SequentialLR;

  /// The rate towards which the schedule falls.
  virtual double lowest_rate() const { return 0; }
  /// Whether `adjust` derives each rate from the one before.
  virtual bool scales_current_rate() const { return true; }

  void set_groups(std::int64_t t, bool is_new);
  void choose_first_rate(detail::ParameterGroup& group) const;

  const char* name_;
  std::shared_ptr<detail::OptimizerCore> core_;
  std::int64_t steps_ = 0;
};

}  // namespace lockstep::optim

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/schedule-inl.hpp"
#endif
