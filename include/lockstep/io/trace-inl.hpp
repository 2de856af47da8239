#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/timeline.hpp"
#include "lockstep/io/json.hpp"
#include "lockstep/io/replace_file.hpp"
#include "lockstep/io/trace.hpp"

namespace lockstep {

namespace detail::io {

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

LOCKSTEP_INLINE Trace::Trace(std::string path) : path_(std::move(path)) {
  // A trace is no checkpoint, so its file's errors are plain ones.
  file_ = detail::io::naming_file<Error>(
      "Trace", path_, [&] { return std::make_unique<detail::io::Replacement>(path_); });
  timeline_ = detail::Timeline::start();
  if (timeline_ == nullptr) {
    detail::fail("Trace: '", path_, "': another trace is running; end that one first");
  }
}

LOCKSTEP_INLINE Trace::~Trace() {
  try {
    finish();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "lockstep: no trace was written: %s\n", error.what()));
  }
}

LOCKSTEP_INLINE void Trace::finish() {
  const std::shared_ptr<detail::Timeline> timeline = std::exchange(timeline_, nullptr);
  if (timeline == nullptr) return;
  const std::vector<detail::TimedSpan> spans = timeline->finish();
  const std::string json = detail::io::chrome_trace(spans, start_, timeline->is_cut_short());
  detail::io::naming_file<Error>("Trace", path_, [&] {
    file_->write(0, json.data(), json.size());
    file_->commit();
  });
}

LOCKSTEP_INLINE TraceSpan::TraceSpan(const std::string& name, Device device) {
  detail::queue_of(device);  // This throws if the machine has no such device.
  const detail::Replica* replica = detail::context().replica;
  span_ = std::make_unique<detail::Span>(
      name.c_str(), device, replica != nullptr ? replica->local_rank : detail::caller_row);
}

LOCKSTEP_INLINE TraceSpan::~TraceSpan() = default;

}  // namespace lockstep
