#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/optim/schedule.hpp"

namespace lockstep {
namespace optim {
class ReduceLROnPlateau;
}
namespace detail {

/// What a checkpoint keeps of a `ReduceLROnPlateau`.
struct PlateauProgress {
  std::int64_t steps = 0;
  double best = 0;
  std::int64_t num_bad_epochs = 0;
  std::int64_t cooldown_counter = 0;
};

PlateauProgress& progress_of(optim::ReduceLROnPlateau& schedule);

}  // namespace detail

namespace optim {

/// The options of `ReduceLROnPlateau`.
struct ReduceLROnPlateauOptions {
  std::string mode = "min";  ///< Or "max", for a metric that should rise.
  /// The factor on the rates, from 0 and below 1.
  double factor = 0.1;
  /// The number of steps without improvement that pass with no reduction.
  std::int64_t patience = 10;
  double threshold = 1e-4;  ///< By how much a metric must beat the best so far.
  std::string threshold_mode =
      "rel";                  ///< Or "abs", if the threshold is not a fraction of the best.
  std::int64_t cooldown = 0;  ///< The steps after a reduction that do not count as bad.
  /// No rate is lowered below this.
  double min_lr = 0;
  double eps = 1e-8;              ///< A smaller reduction than this is not made.
  std::vector<double> min_lrs{};  ///< A least rate for each group, in place of `min_lr`.
};

/// Multiplies the rates by `factor` when a metric has not improved for more than `patience` steps.
/// It is not a `Schedule`, since its step takes the metric, but it is a checkpoint's part as they
/// are.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});

  /// Takes the latest metric, and lowers the rates if it is time. With a process group, the metric
  /// must be the same in every process, as a loss from `run` is.
  void step(double metric);
  /// Returns how often `step` has been called.
  std::int64_t steps() const { return progress_.steps; }
  /// Returns the best metric so far, which is infinite at first.
  double best() const { return progress_.best; }

 private:
  friend detail::PlateauProgress& detail::progress_of(optim::ReduceLROnPlateau& schedule);

  bool is_better(double metric) const;
  double least_rate(const detail::Settings& group) const;

  std::shared_ptr<detail::OptimizerCore> core_;
  ReduceLROnPlateauOptions options_;
  detail::PlateauProgress progress_;
};

}  // namespace optim
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/plateau-inl.hpp"
#endif
