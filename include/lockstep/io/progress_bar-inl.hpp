#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "lockstep/backend/default_group.hpp"
#include "lockstep/io/host_values.hpp"
#include "lockstep/io/progress_bar.hpp"
#include "lockstep/io/progress_line.hpp"

namespace lockstep {
namespace detail::io {

/// What the copies of a `ProgressBar` share.
class Progress {
 public:
  Progress(std::string desc, std::int64_t total, const ProgressBarOptions& options)
      : desc_(std::move(desc)),
        total_(total),
        options_(options),
        is_terminal_(::isatty(::fileno(options.file)) != 0),
        done_(options.initial) {
    options_.group = DefaultGroup::chosen(options.group);
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  void step(std::int64_t samples, std::initializer_list<ShownMetric> metrics) {
    const std::lock_guard lock(mutex_);
    ++done_;
    samples_ += static_cast<double>(samples);
    if (options_.disable || DefaultGroup::unless(options_.group).rank() != 0 || !is_due()) return;
    ProgressLine line = describe(metrics);
    if (is_terminal_) {
      // A line that wrapped could not be overwritten.
      std::fprintf(options_.file, "\r%s\033[K", std::move(line).within(columns() - 1).c_str());
      is_line_open_ = true;
      if (done_ == total_) end_line();
    } else {
      std::fprintf(options_.file, "%s\n", std::move(line).within(std::string::npos).c_str());
    }
    std::fflush(options_.file);
  }

  void finish() {
    const std::lock_guard lock(mutex_);
    end_line();
  }

 private:
  void end_line() {
    if (std::exchange(is_line_open_, false)) std::fputc('\n', options_.file);
  }

  /// Returns how many of `parts` equal parts of the loop have ended after `steps`.
  std::size_t ended(std::int64_t steps, int parts) const {
    return total_ == 0 ? 0 : std::size_t(double(std::min(steps, total_)) * parts / double(total_));
  }

  bool is_due() const {
    const double silence = Seconds(Clock::now() - shown_).count();
    if (!is_terminal_) {
      return ended(done_, 10) > ended(done_ - 1, 10) || silence >= options_.maxinterval;
    }
    return !is_line_open_ || done_ == total_ || silence >= options_.mininterval;
  }

  std::size_t columns() const {
    winsize size{};
    const bool is_known = ::ioctl(::fileno(options_.file), TIOCGWINSZ, &size) == 0;
    return is_known && size.ws_col > 0 ? size.ws_col : 80;
  }

  static std::string text_of(const ShownMetric& metric) {
    if (metric.mean != nullptr) {
      const MeanMetric::Totals own = metric.mean->own_totals();
      return with_decimals(own.sum / own.weight, 4);
    }
    const double value = number_of(metric.value);
    return metric.value.tensor.defined() ? with_decimals(value, 4) : with_four_digits(value);
  }

  ProgressLine describe(std::initializer_list<ShownMetric> metrics) {
    ProgressLine line{.desc = desc_};
    for (const ShownMetric& metric : metrics) {
      line.metrics.push_back(concat("  ", metric.name, " ", text_of(metric)));
    }
    shown_ = Clock::now();  // The metrics came first, so the device has caught up with the count.
    const double seconds = std::max(Seconds(shown_ - start_).count(), 1e-9);
    const double rate = samples_ / seconds;
    line.rate = concat("  ", with_decimals(rate, rate < 10 ? 2 : 0, 5), " ", options_.unit, "/s");
    if (total_ == 0) {
      line.position = concat("  step ", done_);
      line.time = concat("  ", clock_time(seconds), " so far");
      return line;
    }
    constexpr int width = 16;
    const std::size_t filled = ended(done_, width);
    if (is_terminal_) {
      line.bar = concat(" [", std::string(filled, '#'), std::string(width - filled, '.'), "]");
    }
    line.position = with_decimals(double(ended(done_, 100)), 0, is_terminal_ ? 4 : 5) + "%";
    const double left = seconds * double(total_ - done_) / double(done_ - options_.initial);
    line.time = concat("  ", clock_time(left), " left");
    return line;
  }

  std::string desc_;
  std::int64_t total_;
  ProgressBarOptions options_;
  bool is_terminal_;
  std::mutex mutex_;
  std::int64_t done_;
  double samples_ = 0;
  bool is_line_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace detail::io

LOCKSTEP_INLINE ProgressBar::ProgressBar(const std::string& desc, std::int64_t total,
                                         const ProgressBarOptions& options) {
  if (total < 0 || options.initial < 0) {
    detail::fail("ProgressBar: the total is ", total, " and initial is ", options.initial,
                 "; give numbers of steps from 0 up, and a total of 0 if it is unknown");
  }
  if (options.file == nullptr) detail::fail("ProgressBar: the file is null; give an open one");
  progress_ = std::make_shared<detail::io::Progress>(desc, total, options);
}

LOCKSTEP_INLINE void ProgressBar::step(std::int64_t samples,
                                       std::initializer_list<detail::io::ShownMetric> metrics) {
  detail::refuse_inside_replica("ProgressBar::step", "call it outside run()");
  for (const detail::io::ShownMetric& metric : metrics) {
    detail::io::check_one_element("ProgressBar::step", metric.name, metric.value);
  }
  progress_->step(samples, metrics);
}

LOCKSTEP_INLINE void ProgressBar::finish() { progress_->finish(); }

}  // namespace lockstep
