#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/optim/schedule.hpp"

// The schedules that hold a rate down for a while, or lower it by steps, steadily or in cycles.
namespace lockstep::optim {

/// The options of `ConstantLR`.
struct ConstantLROptions {
  double factor = 1.0 / 3;  ///< From 0 to 1.
  /// The step at which the factor ends. It is 1 or more.
  std::int64_t total_iters = 5;
};

/// Scales the rate by `factor` for the first `total_iters` steps.
class ConstantLR final : public Schedule {
 public:
  explicit ConstantLR(Optimizer& optimizer, const ConstantLROptions& options = {});

 private:
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override;

  ConstantLROptions options_;
};

/// The options of `MultiStepLR`.
struct MultiStepLROptions {
  std::vector<std::int64_t> milestones{};  ///< In any order. One that is repeated counts again.
  /// The factor, which is 0 or more.
  double gamma = 0.1;
};

/// Multiplies the rate by `gamma` at each of the steps in `milestones`.
class MultiStepLR final : public Schedule {
 public:
  MultiStepLR(Optimizer& optimizer, const MultiStepLROptions& options);

 private:
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override;

  MultiStepLROptions options_;
};

/// The options of `ExponentialLR`.
struct ExponentialLROptions {
  double gamma = 0;  ///< It must be set, to more than 0.
};

/// Multiplies the rate by `gamma` at every step.
class ExponentialLR final : public Schedule {
 public:
  ExponentialLR(Optimizer& optimizer, const ExponentialLROptions& options);

 private:
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override;

  ExponentialLROptions options_;
};

/// The options of `CosineAnnealingWarmRestarts`.
struct CosineAnnealingWarmRestartsOptions {
  /// The steps of the first cycle. It must be set, to 1 or more.
  std::int64_t T_0 = 0;
  /// The ratio of each cycle's length to the one before. It is 1 or more.
  std::int64_t T_mult = 1;
  /// The rate towards which each cycle falls.
  double eta_min = 0;
};

/// Lowers the rate towards `eta_min` along half a cosine wave, and then starts again from the
/// initial rate. The first cycle takes `T_0` steps, and each later one `T_mult` times as many as
/// the last.
class CosineAnnealingWarmRestarts final : public Schedule {
 public:
  CosineAnnealingWarmRestarts(Optimizer& optimizer,
                              const CosineAnnealingWarmRestartsOptions& options);

  using Schedule::step;
  /// Sets the rate for a point within an epoch, as in `step(epoch + double(batch) / batches)`.
  void step(double epoch);

 private:
  double lowest_rate() const override { return options_.eta_min; }
  bool scales_current_rate() const override { return false; }
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override;

  CosineAnnealingWarmRestartsOptions options_;
  double fraction_ = 0;  ///< The part of an epoch that `step(epoch)` adds while it runs.
};

}  // namespace lockstep::optim

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/decays-inl.hpp"
#endif
