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

// When each device did what, for `Trace` and for the vendor's profiler.
namespace lockstep::detail {

/// A device's rows in a trace are these two, and one for each replica, by rank.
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

/// The spans of one trace. Any thread may add to it.
class Timeline {
 public:
  /// Bounds the memory, and the events on a GPU, of a trace that is left running.
  static constexpr std::size_t most_spans = 100'000;
  static constexpr std::size_t none = ~std::size_t{0};

  /// Null while no trace runs.
  static std::shared_ptr<Timeline> running() {
    if (!has_running().load(std::memory_order_relaxed)) return nullptr;
    const std::lock_guard lock(slot().mutex);
    return slot().timeline;
  }

  /// Null if another is running.
  static std::shared_ptr<Timeline> start() {
    const std::lock_guard lock(slot().mutex);
    if (slot().timeline != nullptr) return nullptr;
    slot().timeline = std::make_shared<Timeline>();
    has_running().store(true);
    return slot().timeline;
  }

  /// Begins a span on each device, and returns the number of the first, or `none`. Tracing must not
  /// break the step that it watches, so a failure waits for `finish`.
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

  /// Stops the recording, waits for the devices, and returns the spans that had ended.
  std::vector<TimedSpan> finish() {
    {
      const std::scoped_lock lock(slot().mutex, mutex_);
      has_running().store(false);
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

  /// After `finish`: whether spans were dropped past `most_spans`.
  bool is_cut_short() const { return is_cut_short_; }

 private:
  struct Entry {
    TimedSpan span;
    Timer* timer = nullptr;  ///< Null where the host's times are the device's.
    std::size_t begin_stamp = none;
    std::size_t end_stamp = none;
  };
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<Timeline> timeline;
  };

  LOCKSTEP_VISIBLE static std::atomic<bool>& has_running() {
    static constinit std::atomic<bool> flag{false};
    return flag;
  }
  LOCKSTEP_VISIBLE static Slot& slot() {
    static auto* const instance = new Slot;
    return *instance;
  }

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

/// Names the work that this thread gives to some devices, of one kind, until the end of the scope.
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
