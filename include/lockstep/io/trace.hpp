#pragma once

#include <memory>
#include <string>

#include "lockstep/replica/context.hpp"

namespace lockstep {
namespace detail {
class Span;
class Timeline;
namespace io {
class Replacement;
}
}  // namespace detail

/// Records, while it lives, when each device of the process runs forward, backward, its collectives
/// and the optimizer. The file opens in Perfetto and chrome://tracing. See
/// docs/performance.md#tracing-a-step.
class [[nodiscard]] Trace {
 public:
  /// Throws at once if the file cannot be written, or if another trace is running.
  explicit Trace(std::string path);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  /// Calls `finish`, and prints any error instead of throwing it.
  ~Trace();

  /// Ends the trace, waits for its devices and writes the file. Further calls do nothing.
  void finish();

 private:
  std::string path_;
  std::unique_ptr<detail::io::Replacement> file_;
  detail::Clock::time_point start_ = detail::Clock::now();
  std::shared_ptr<detail::Timeline> timeline_;
};

/// Names the work that this thread gives to a device until the end of the scope: in a `Trace`, and
/// on a GPU as an NVTX range. Inside a replica the device defaults to the replica's.
class [[nodiscard]] TraceSpan {
 public:
  explicit TraceSpan(const std::string& name, Device device = detail::default_device());
  ~TraceSpan();

 private:
  std::unique_ptr<detail::Span> span_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/trace-inl.hpp"
#endif
