#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/backend/timeline.hpp"
#include "lockstep/io/json.hpp"
#include "lockstep/io/replace_file.hpp"
#include "lockstep/replica/context.hpp"

namespace lockstep {
namespace detail::io {

/// Returns `text` as a JSON string, with U+FFFD for each byte that is not UTF-8, so that a bad name
/// does not cost the whole trace.
inline std::string json_label(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    valid += length > 0 ? text.substr(0, length) : "\xEF\xBF\xBD";
    text.remove_prefix(length > 0 ? length : 1);
  }
  return json_string(valid);
}

/// Formats a time in microseconds with three decimals. It formats only integers, so that the locale
/// cannot change the decimal point.
inline std::string json_microseconds(Clock::duration time) {
  const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
  return std::to_string(nanoseconds / 1000) + "." +
         std::to_string(1000 + nanoseconds % 1000).substr(1);
}

/// Formats spans in Chrome's trace event format. Each device appears as a process, and each of its
/// rows (communication, the caller, a replica) as a thread.
inline std::string chrome_trace(const std::vector<TimedSpan>& spans, Clock::time_point start,
                                bool is_cut_short) {
  // A GPU's clock is matched to the host's only to within microseconds, so its first span can seem
  // to begin before the trace.
  for (const TimedSpan& span : spans) start = std::min(start, span.begin);
  std::string events;
  std::vector<std::string> places;
  for (const TimedSpan& span : spans) {
    const int process = 1 + span.device.index() + (span.device.is_cpu() ? max_devices : 0);
    const std::string place = R"(,"pid":)" + std::to_string(process) + R"(,"tid":)" +
                              std::to_string(1 + span.row - communication_row);
    const auto add = [&](const char* phase, const std::string& name, const std::string& rest) {
      events += events.empty() ? "\n" : ",\n";
      events += concat(R"({"ph":")", phase, R"(","name":)", json_label(name), place, rest, "}");
    };
    if (std::find(places.begin(), places.end(), place) == places.end()) {
      places.push_back(place);
      const std::string row = span.row >= 0            ? "replica " + std::to_string(span.row)
                              : span.row == caller_row ? "caller"
                                                       : "communication";
      add("M", "process_name", R"(,"args":{"name":")" + span.device.str() + "\"}");
      add("M", "thread_name", R"(,"args":{"name":")" + row + "\"}");
    }
    add("X", span.name,
        concat(R"(,"ts":)", json_microseconds(span.begin - start), R"(,"dur":)",
               json_microseconds(std::max(span.end, span.begin) - span.begin),
               span.bytes > 0 ? R"(,"args":{"bytes":)" + std::to_string(span.bytes) + "}" : ""));
  }
  return concat(R"({"otherData":{"cut_short":)", is_cut_short ? "true" : "false",
                R"(},"traceEvents":[)", events, "\n]}\n");
}

}  // namespace detail::io

/// Records, while it lives, when each device of the process runs forward, backward, its collectives
/// and the optimizer. The file opens in Perfetto and chrome://tracing.
class [[nodiscard]] Trace {
 public:
  /// Throws at once if the file cannot be written, or if another trace is running.
  explicit Trace(std::string path) : path_(std::move(path)) {
    on_file([&] { file_.emplace(path_); });
    timeline_ = detail::Timeline::start();
    if (timeline_ == nullptr) {
      detail::fail("Trace: '", path_, "': another trace is running; end that one first");
    }
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  /// Calls `finish`, and prints any error instead of throwing it.
  ~Trace() {
    try {
      finish();
    } catch (const std::exception& error) {
      static_cast<void>(std::fprintf(stderr, "lockstep: no trace was written: %s\n", error.what()));
    }
  }

  /// Ends the trace, waits for its devices and writes the file. Further calls do nothing.
  void finish() {
    const std::shared_ptr<detail::Timeline> timeline = std::exchange(timeline_, nullptr);
    if (timeline == nullptr) return;
    const std::vector<detail::TimedSpan> spans = timeline->finish();
    const std::string json = detail::io::chrome_trace(spans, start_, timeline->is_cut_short());
    on_file([&] {
      file_->write(0, json.data(), json.size());
      file_->commit();
    });
  }

 private:
  /// Runs `action`, and turns a `CheckpointError` into a plain `Error`, as a trace is no
  /// checkpoint.
  template <class Action>
  void on_file(const Action& action) const {
    try {
      action();
    } catch (const CheckpointError& error) {
      detail::fail("Trace: '", path_, "': ", error.what());
    }
  }

  std::string path_;
  std::optional<detail::io::Replacement> file_;
  detail::Clock::time_point start_ = detail::Clock::now();
  std::shared_ptr<detail::Timeline> timeline_;
};

/// Names the work that this thread gives to a device until the end of the scope: in a `Trace`, and
/// on a GPU as an NVTX range.
class [[nodiscard]] TraceSpan {
 public:
  explicit TraceSpan(const std::string& name, Device device = detail::default_device())
      : span_(name.c_str(), existing(device), row()) {}

 private:
  /// Returns `device`, and throws if the machine has no such device.
  static Device existing(Device device) {
    detail::queue_of(device);
    return device;
  }
  static int row() {
    const detail::Replica* replica = detail::context().replica;
    return replica != nullptr ? replica->local_rank : detail::caller_row;
  }

  detail::Span span_;
};

}  // namespace lockstep
