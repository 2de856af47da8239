#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

namespace example {

/// Progress through an epoch, on standard output: a bar at a terminal, else ten plain lines.
class Progress {
 public:
  /// Of `total` steps, `done` were taken before a resume.
  Progress(std::string label, std::int64_t done, std::int64_t total)
      : label_(std::move(label)), first_(done), done_(done), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  /// Ends the bar's line, so that other text can follow.
  void finish() {
    if (std::exchange(line_is_open_, false)) std::putchar('\n');
  }

  /// Counts a step. Reading a loss waits for its device, so `loss()` is called only to show it.
  template <class Loss>
  void step(std::int64_t samples, const Loss& loss) {
    ++done_;
    samples_ += samples;
    const bool due = terminal_ ? Clock::now() - shown_ > std::chrono::milliseconds(100)
                               : 10 * done_ / total_ > 10 * (done_ - 1) / total_;
    if (due || done_ == total_) show(loss());
  }

 private:
  using Clock = std::chrono::steady_clock;

  static int terminal_width() {
    winsize size{};
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  }

  std::string figures(double loss) const {
    const double seconds = std::chrono::duration<double>(shown_ - start_).count();
    const auto left = static_cast<long>(seconds * double(total_ - done_) / double(done_ - first_));
    char text[128];
    std::snprintf(text, sizeof text, "%3d%%  loss %.4f  %5.0f samples/s  %ld:%02ld left",
                  static_cast<int>(100 * done_ / total_), loss, double(samples_) / seconds,
                  left / 60, left % 60);
    return text;
  }

  void show(double loss) {
    shown_ = Clock::now();
    if (terminal_) {
      const auto filled = static_cast<std::size_t>(bar_width * done_ / total_);
      const std::string bar = std::string(filled, '#') + std::string(bar_width - filled, '.');
      const std::string line = label_ + " [" + bar + "] " + figures(loss);
      // A line that wrapped could not be overwritten.
      std::printf("\r%.*s\033[K", terminal_width() - 1, line.c_str());
      line_is_open_ = true;
    } else {
      std::printf("%s  %s\n", label_.c_str(), figures(loss).c_str());
    }
    std::fflush(stdout);
  }

  static constexpr int bar_width = 16;

  std::string label_;
  std::int64_t first_;
  std::int64_t done_;
  std::int64_t total_;
  std::int64_t samples_ = 0;
  bool terminal_ = isatty(STDOUT_FILENO) != 0;
  bool line_is_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_{};
};

}  // namespace example
