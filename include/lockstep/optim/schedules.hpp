#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <utility>
#include <vector>

#include "lockstep/optim/schedule.hpp"

namespace lockstep::optim {

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  /// The steps to the lowest rate, after which it rises again. It must be set, to 1 or more.
  std::int64_t T_max = 0;
  /// The lowest rate.
  double eta_min = 0;
};

/// Lowers the optimizer's rate to `eta_min` in `T_max` steps, along half a cosine wave.
/// ```cpp
/// ls::optim::CosineAnnealingLR cosine(sgd, {.T_max = 1000});
/// ```
class CosineAnnealingLR final : public Schedule {
 public:
  CosineAnnealingLR(Optimizer& optimizer, const CosineAnnealingLROptions& options)
      : Schedule("CosineAnnealingLR", optimizer), options_(options) {
    check_count("T_max", options.T_max);
    detail::check_setting(name(), "eta_min", options.eta_min);
    apply(0);
  }

 private:
  double lowest_rate() const override { return options_.eta_min; }
  double height(std::int64_t t) const {
    const double turn = static_cast<double>(t) / static_cast<double>(options_.T_max);
    return (1 + std::cos(std::numbers::pi * turn)) / 2;
  }
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override {
    const auto [T_max, eta_min] = options_;
    if (t == 0) return;
    if ((t - 1) % (2 * T_max) == T_max) {
      // The last step was at the minimum, where the ratio below would divide by zero.
      settings.lr += (initial_lr - eta_min) * height(t);
    } else {
      settings.lr = eta_min + (settings.lr - eta_min) * height(t) / height(t - 1);
    }
  }

  CosineAnnealingLROptions options_;
};

/// The options of `StepLR`.
struct StepLROptions {
  /// The steps between two reductions. It must be set, to 1 or more.
  std::int64_t step_size = 0;
  /// The factor, which is 0 or more.
  double gamma = 0.1;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR final : public Schedule {
 public:
  StepLR(Optimizer& optimizer, const StepLROptions& options)
      : Schedule("StepLR", optimizer), options_(options) {
    check_count("step_size", options.step_size);
    detail::check_setting(name(), "gamma", options.gamma);
    apply(0);
  }

 private:
  void adjust(detail::Settings& settings, double /*initial_lr*/, std::int64_t t) const override {
    if (t > 0 && t % options_.step_size == 0) settings.lr *= options_.gamma;
  }

  StepLROptions options_;
};

/// The options of `LinearLR`.
struct LinearLROptions {
  /// The factor at step 0, above 0 and at most 1.
  double start_factor = 1.0 / 3;
  /// The factor from `total_iters` on, from 0 to 1.
  double end_factor = 1;
  /// The steps between the two. It is 1 or more.
  std::int64_t total_iters = 5;
};

/// Scales the rate by a factor that changes linearly for `total_iters` steps, as in a warm-up.
class LinearLR final : public Schedule {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {})
      : Schedule("LinearLR", optimizer), options_(options) {
    check_count("total_iters", options.total_iters);
    const auto [start, end, iterations] = options;
    if (!(start > 0 && start <= 1 && end >= 0 && end <= 1)) {
      detail::fail("LinearLR: the factors are ", start, " and ", end,
                   "; start_factor must be in (0, 1] and end_factor in [0, 1]");
    }
    apply(0);
  }

 private:
  double factor(std::int64_t t) const {
    const double progress = static_cast<double>(t) / static_cast<double>(options_.total_iters);
    return options_.start_factor + (options_.end_factor - options_.start_factor) * progress;
  }
  void adjust(detail::Settings& settings, double /*initial_lr*/, std::int64_t t) const override {
    if (t <= options_.total_iters) settings.lr *= t == 0 ? factor(0) : factor(t) / factor(t - 1);
  }

  LinearLROptions options_;
};

/// Sets the rate to the initial rate times `factor(step)`.
class LambdaLR final : public Schedule {
 public:
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> factor)
      : Schedule("LambdaLR", optimizer), factor_(std::move(factor)) {
    apply(0);
  }

 private:
  bool scales_current_rate() const override { return false; }
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override {
    const double factor = factor_(t);
    detail::check_setting(name(), "the factor", factor);
    settings.lr = initial_lr * factor;
  }

  std::function<double(std::int64_t)> factor_;
};

/// The options of `OneCycleLR`.
struct OneCycleLROptions {
  /// The rate at the peak. Either this or `max_lrs` must be set.
  double max_lr = 0;
  /// The steps of the whole cycle. It must be set, to 1 or more.
  std::int64_t total_steps = 0;
  /// The part of them in which the rate rises, from 0 and below 1.
  double pct_start = 0.3;
  /// Whether the momentum changes too. An optimizer without one needs false.
  bool cycle_momentum = true;
  /// The momentum at the peak of the rate.
  double base_momentum = 0.85;
  /// The momentum at the start and at the end.
  double max_momentum = 0.95;
  /// The first rate is `max_lr` divided by this.
  double div_factor = 25;
  /// The last rate is the first divided by this.
  double final_div_factor = 1e4;
  std::vector<double> max_lrs{};  ///< A rate for each group, in place of `max_lr`.
};

/// Raises the rate to `max_lr` and then lowers it far below its start, both along cosines. The
/// momentum, or Adam's first beta, moves the opposite way. After `total_steps`, both keep their
/// last values.
class OneCycleLR final : public Schedule {
 public:
  OneCycleLR(Optimizer& optimizer, const OneCycleLROptions& options)
      : Schedule("OneCycleLR", optimizer), options_(options) {
    check_count("total_steps", options.total_steps);
    detail::check_setting(name(), "pct_start", options.pct_start, 1);
    detail::check_setting(name(), "base_momentum", options.base_momentum, 1);
    detail::check_setting(name(), "max_momentum", options.max_momentum, 1);
    if (options.max_lrs.empty()) {
      check_rate(options.max_lr);
    } else if (options.max_lr != 0) {
      detail::fail("OneCycleLR: max_lr is ", options.max_lr, ", and max_lrs is set too; give one");
    }
    for (const double rate : options.max_lrs) check_rate(rate);
    apply(0);
  }

 private:
  void check_rate(double max_lr) const {
    if (max_lr > 0 && options_.div_factor > 0 && options_.final_div_factor > 0) return;
    detail::fail("OneCycleLR: max_lr is ", max_lr, ", div_factor ", options_.div_factor,
                 " and final_div_factor ", options_.final_div_factor, "; all must be above 0");
  }
  bool scales_current_rate() const override { return false; }
  void adjust(detail::Settings& settings, double /*initial_lr*/, std::int64_t t) const override {
    const double max_lr = detail::rate_of_group(name(), "max_lrs", options_.max_lrs,
                                                options_.max_lr, core(), settings);
    const auto total = static_cast<double>(options_.total_steps);
    const double now = std::fmin(static_cast<double>(t), total - 1);
    const double peak = options_.pct_start * total - 1;
    const bool is_rising = now < peak;
    const double from_peak = is_rising ? (peak - now) / peak : (now - peak) / (total - 1 - peak);
    const double height = (1 + std::cos(std::numbers::pi * from_peak)) / 2;
    const double first_lr = max_lr / options_.div_factor;
    const double low = is_rising ? first_lr : first_lr / options_.final_div_factor;
    settings.lr = std::lerp(low, max_lr, height);
    if (!options_.cycle_momentum) return;
    double* momentum = settings.find_number("beta1");
    if (momentum == nullptr) momentum = settings.find_number("momentum");
    if (momentum == nullptr) {
      detail::fail(
          "OneCycleLR: this optimizer has no momentum to cycle; set .cycle_momentum = false");
    }
    *momentum = std::lerp(options_.max_momentum, options_.base_momentum, height);
  }

  OneCycleLROptions options_;
};

}  // namespace lockstep::optim
