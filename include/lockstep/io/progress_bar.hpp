#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/io/mean_metric.hpp"

namespace lockstep {
namespace detail::io {

/// A name and a value for one step of a progress bar. It refers to the name and to a mean.
struct ShownMetric {
  ShownMetric(std::string_view label, const Logged& latest) : name(label), value(latest) {}
  ShownMetric(std::string_view label, const MeanMetric& metric) : name(label), mean(&metric) {}

  std::string_view name;
  Logged value = 0;
  const MeanMetric* mean = nullptr;
};

}  // namespace detail::io

/// The options of a `ProgressBar`, with tqdm's names.
struct ProgressBarOptions {
  std::FILE* file = stdout;      ///< Where to print.
  double mininterval = 0.1;      ///< The least seconds between two drawings on a terminal.
  double maxinterval = 60;       ///< Elsewhere, a step prints a line after so many silent seconds.
  bool disable = false;          ///< Whether to print nothing.
  std::string unit = "samples";  ///< What the rate counts.
  std::int64_t initial = 0;      ///< The steps that were taken before a resume.
  /// Only this group's first process prints. The default is the newest `mpi::Group` that exists
  /// when the bar is made, or else when it steps. With `ProcessGroup()`, this process prints
  /// whatever its rank.
  std::optional<ProcessGroup> group{};
};

/// Shows the progress of a loop, with its metrics, its rate and the time left. A terminal gets one
/// line that is redrawn, and anything else a plain line for each tenth of the steps. The bar never
/// communicates with other processes. Copies share one bar, which any thread may step.
///
///     ProgressBar bar("epoch 1", loader.size());
///     for (auto [x, y] : loader) bar.step(y.size(0), {{"loss", train_on(x, y)}});
class ProgressBar {
 public:
  /// Starts the clock of a loop of `total` steps, where 0 stands for an unknown number. `desc`
  /// begins each line.
  ProgressBar(const std::string& desc, std::int64_t total, const ProgressBarOptions& options = {});

  /// Counts one step, whose `samples` go into the rate. Each metric is a name with a number, a
  /// tensor of one element, or a `MeanMetric`, of which the bar shows this process's part. The
  /// metrics are read, which waits for their device, only in a step that prints.
  void step(std::int64_t samples = 1, std::initializer_list<detail::io::ShownMetric> metrics = {});

  /// Ends the bar's line, so that other text can follow. A later step starts a new line. The last
  /// of the `total` steps does this too, and so does the destruction of the last copy.
  void finish();

 private:
  std::shared_ptr<detail::io::Progress> progress_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/progress_bar-inl.hpp"
#endif
