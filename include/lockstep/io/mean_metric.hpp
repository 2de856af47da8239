#pragma once

#include <optional>
#include <string>

#include "lockstep/backend/process_group.hpp"
#include "lockstep/io/logged.hpp"
#include "lockstep/io/state.hpp"

namespace lockstep {
namespace detail::io {
class Progress;
}

/// The options of a `MeanMetric`.
struct MeanMetricOptions {
  /// With `"disable"` a NaN makes the mean NaN. With `"ignore"` it is left out, with its weight.
  std::string nan_strategy = "disable";
  /// The processes whose values are combined. The default is the newest `mpi::Group` that exists
  /// when the metric is made, or else when it is used. Give `ProcessGroup()` if each process adds
  /// the whole batch's weights, such as `batch_size()` or a count from `batch_sum`; the metric then
  /// never communicates.
  std::optional<ProcessGroup> group{};
};

/// A weighted mean over batches and processes, as torchmetrics' class of this name is. It adds in
/// `double` on the values' device, keeps no graph, and waits for the device only when it is read.
/// It can be a part of a checkpoint. Use it outside `run`, from one thread at a time.
///
///     MeanMetric loss;
///     for (auto [x, y] : loader) loss.update(net.run(loss_of, x, y), y.size(0));
///     std::cout << loss.compute();
class MeanMetric {
 public:
  /// Makes a mean of no values.
  MeanMetric();
  /// Makes a mean of no values, with options.
  explicit MeanMetric(const MeanMetricOptions& options);

  /// Adds every element of `value`, a number or a tensor of any type on any device. `weight` is a
  /// number from 0 up, or a tensor that broadcasts to the value's shape. For a batch's mean, give
  /// the number of rows that this process has. A value whose weight is 0 is left out, even a NaN.
  void update(const detail::Logged& value, const detail::Logged& weight = 1);

  /// Returns the mean of what all processes have added, which is NaN if that has no weight. It
  /// waits for the device. Every process must call it, and all get the same bits.
  double compute() const;

  /// Forgets this process's values, as at the start of an epoch.
  void reset();

  /// Returns the totals of all processes, for a checkpoint. Every process must call it.
  State state_dict() const;
  /// Restores the totals, on any number of processes.
  void load_state_dict(const State& state);

 private:
  friend class detail::io::Progress;

  struct Totals {
    double sum = 0;
    double weight = 0;
  };
  Totals own_totals() const;
  Totals group_totals(const char* operation, Totals own) const;

  std::optional<ProcessGroup> group_;
  bool ignores_nan_;
  /// Each total has a number for the terms on the host, and a tensor for those on GPUs.
  detail::Term sum_ = 0;
  detail::Term weight_ = 0;
};

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/mean_metric-inl.hpp"
#endif
