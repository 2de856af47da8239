#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/registry.hpp"

// Records when each device did what. Code wraps a piece of work in a `Span`, which always names the
// work for the vendor's profiler. While a `Trace` is running, the span is also added to that
// trace's `Timeline`.
namespace lockstep::detail {

/// A trace shows several rows for each device. A replica's row is numbered by its local rank. These
/// two rows hold the work of the calling thread, and the collectives.
inline constexpr int caller_row = -1;
inline constexpr int communication_row = -2;

struct TimedSpan {
  std::string name{};
  Device device{};
  int row = caller_row;
  std::size_t bytes = 0;
  Clock::time_point begin{};
  Clock::time_point end{};
};

/// Collects the spans of one trace. At most one timeline runs in a process, and any thread may add
/// spans to it. A GPU runs behind the host, so its times come from events that a `Timer` records in
/// stream order, and that `finish` reads.
class Timeline {
 public:
  /// Limits the host memory, and the number of GPU events, that a trace uses if it is left running.
  static constexpr std::size_t most_spans = 100'000;
  static constexpr std::size_t none = ~std::size_t{0};

  /// Returns the running timeline, or null. It takes no lock while no trace runs.
  static std::shared_ptr<Timeline> running() {
    if (!slot().is_taken.load(std::memory_order_relaxed)) return nullptr;
    const std::lock_guard lock(slot().mutex);
    return slot().timeline;
  }

  /// Starts a timeline and returns it. Returns null if another timeline is running.
  static std::shared_ptr<Timeline> start() {
    const std::lock_guard lock(slot().mutex);
    if (slot().timeline != nullptr) return nullptr;
    slot().timeline = std::make_shared<Timeline>();
    slot().is_taken.store(true);
    return slot().timeline;
  }

  /// Begins a span on each device. Returns the index of the first span, for `close`, or `none` if
  /// nothing is recorded. Tracing must not break the step that it measures, so an error is stored
  /// here and thrown by `finish`.
  std::size_t open(const char* name, std::span<const Device> devices, int row,
                   std::size_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    const std::size_t first = entries_.size();
    if (!is_finished_ && first + devices.size() > most_spans) is_cut_short_ = true;
    if (is_finished_ || is_cut_short_) return none;
    try {
      for (const Device device : devices) {
        Entry& entry = entries_.emplace_back(Entry{{name, device, row, bytes}, timer_of(device)});
        entry.span.begin = Clock::now();
        entry.begin_stamp = stamp(entry, Timer::Moment::before_collective);
      }
    } catch (...) {
      failure_ = std::current_exception();
      return none;
    }
    return first;
  }

  /// Ends the `count` spans for which `open` returned `first`.
  void close(std::size_t first, std::size_t count) noexcept {
    const std::lock_guard lock(mutex_);
    if (is_finished_ || first == none) return;
    try {
      for (Entry& entry : std::span(entries_).subspan(first, count)) {
        entry.span.end = Clock::now();
        entry.end_stamp = stamp(entry, Timer::Moment::after_collective);
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  /// Stops the recording, waits for the devices, and returns the spans that had ended. Once
  /// `is_finished_` is set, `open` and `close` change nothing, so the rest runs without the locks.
  std::vector<TimedSpan> finish() {
    {
      const std::scoped_lock lock(slot().mutex, mutex_);
      slot().is_taken.store(false);
      slot().timeline = nullptr;
      is_finished_ = true;
    }
    const auto timers = std::move(timers_);
    if (failure_ != nullptr) std::rethrow_exception(failure_);
    std::vector<TimedSpan> spans;
    for (Entry& entry : entries_) {
      if (entry.end_stamp == none) continue;
      if (entry.timer != nullptr) {
        entry.span.begin = entry.timer->read(entry.begin_stamp);
        entry.span.end = entry.timer->read(entry.end_stamp);
      }
      spans.push_back(std::move(entry.span));
    }
    return spans;
  }

  /// Whether spans were dropped because there were more than `most_spans`. Call it after `finish`.
  bool is_cut_short() const { return is_cut_short_; }

 private:
  struct Entry {
    TimedSpan span;
    Timer* timer = nullptr;  ///< Null on the CPU, where the host's clock gives the times.
    std::size_t begin_stamp = none;
    std::size_t end_stamp = none;
  };
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<Timeline> timeline;
    std::atomic<bool> is_taken{false};  ///< Whether `timeline` is set. Reading it needs no lock.
  };

  /// The slot is never destroyed, because a static object's destructor may still use it.
  LOCKSTEP_VISIBLE static Slot& slot() {
    static auto* const instance = new Slot;
    return *instance;
  }

  /// Takes a timestamp in the device's stream order: at `in_collective` for a collective's span,
  /// and otherwise after the work that is queued so far.
  static std::size_t stamp(const Entry& entry, Timer::Moment in_collective) {
    if (entry.timer == nullptr) return 0;
    return entry.timer->stamp(entry.span.row == communication_row ? in_collective
                                                                  : Timer::Moment::after_work);
  }

  Timer* timer_of(Device device) {
    for (const auto& [owner, timer] : timers_) {
      if (owner == device) return timer.get();
    }
    return timers_.emplace_back(device, backend_of(device).new_timer(device.index())).second.get();
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::vector<std::pair<Device, std::unique_ptr<Timer>>> timers_;
  std::exception_ptr failure_;
  bool is_cut_short_ = false;
  bool is_finished_ = false;
};

/// Names the work that this thread gives to some devices until the end of the scope. The devices
/// must be of one kind.
class [[nodiscard]] Span {
 public:
  Span(const char* name, std::span<const Device> devices, int row, std::size_t bytes = 0)
      : backend_(backend_of(devices.front())),
        timeline_(Timeline::running()),
        first_(timeline_ != nullptr ? timeline_->open(name, devices, row, bytes) : Timeline::none),
        count_(devices.size()) {
    backend_.push_range(name);
  }
  Span(const char* name, Device device, int row) : Span(name, std::span(&device, 1), row) {}
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    backend_.pop_range();
    if (timeline_ != nullptr) timeline_->close(first_, count_);
  }

 private:
  Backend& backend_;
  std::shared_ptr<Timeline> timeline_;
  std::size_t first_;
  std::size_t count_;
};

}  // namespace lockstep::detail
