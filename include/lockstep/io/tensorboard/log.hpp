#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/host_values.hpp"
#include "lockstep/io/tensorboard/event_file.hpp"

namespace lockstep::detail::tensorboard {

/// What the copies of a `SummaryWriter` share: the file, and the scalars that wait on GPUs. The
/// callers read those, and no thread of its own does, since a wait throws the device's faults.
class Log {
 public:
  Log(std::string folder, std::string suffix, std::int64_t max_queue, double flush_secs)
      : folder_(std::move(folder)),
        suffix_(std::move(suffix)),
        max_queue_(max_queue),
        flush_secs_(flush_secs) {
    locked("SummaryWriter", [&] { file(); });
  }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() {
    try {
      close();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "lockstep: the log's last points may be missing: %s\n", error.what());
    }
  }

  void add_scalar(const Point& point, const Term& value) {
    locked("add_scalar", [&] {
      const auto has_tag = [&](const Waiting& other) { return other.point.tag == point.tag; };
      if (io::is_on_gpu(value)) {
        enqueue(point, value.tensor.array());
      } else {
        if (std::ranges::any_of(waiting_, has_tag)) drain();  // A tag's points keep their order.
        file().append(file().records(point, scalar(io::number_of(value))));
      }
      // A step that has waited once reads its other scalars too. That costs little, and otherwise
      // those of a loop that logs seldom would stay behind until its next turn.
      const bool is_late = Seconds(Clock::now() - drained_).count() >= flush_secs_;
      if (waiting_.empty() || !(is_late || point.step == drained_step_)) return;
      drain();
      drained_step_ = point.step;
    });
  }

  void add(const char* operation, const Point& point, const std::string& value) {
    locked(operation, [&] {
      drain();
      file().append(file().records(point, value));
    });
  }

  void flush() {
    locked("SummaryWriter::flush", [&] { drain(); });
  }

  void close() {
    locked("SummaryWriter::close", [&] {
      drain();
      if (const auto file = std::exchange(file_, std::nullopt)) file->sync();
    });
  }

  void remove_if_empty() {
    const std::lock_guard lock(mutex_);
    if (file_ && file_->remove_if_empty()) file_.reset();
  }

 private:
  /// A scalar whose value is in its device's buffer, at the index that it has in `waiting_`.
  struct Waiting {
    Point point;
    Device device;
  };

  template <class Action>
  void locked(const char* operation, const Action& action) {
    const std::lock_guard lock(mutex_);
    io::naming_file<Error>(operation, folder_, action);
  }

  static std::string scalar(double value) { return float_field(2, static_cast<float>(value)); }

  EventFile& file() { return file_ ? *file_ : file_.emplace(folder_, suffix_); }

  /// Copies the value on its device, since the tensor may change before it is read.
  void enqueue(const Point& point, const Array& value) {
    if (std::ssize(waiting_) == max_queue_) drain();
    Array& buffer = buffers_[value.device()];
    if (!buffer.defined()) buffer = full_array(max_queue_, 0, DType::float64, value.device());
    copy_array(narrowed(buffer, 0, std::ssize(waiting_), 1), relabelled(value, 1));
    waiting_.push_back({point, value.device()});
  }

  /// Reads and writes the waiting scalars. If that throws, they go on waiting.
  void drain() {
    if (waiting_.empty()) return;
    std::map<Device, Array> values;
    for (const auto& [device, buffer] : buffers_) {
      values[device] = io::on_host(narrowed(buffer, 0, 0, std::ssize(waiting_)), DType::float64);
    }
    std::string bytes;
    for (std::size_t i = 0; i < waiting_.size(); ++i) {
      const double value = values[waiting_[i].device].as<double>()[i];
      bytes += file().records(waiting_[i].point, scalar(value));
    }
    file().append(bytes);
    waiting_.clear();
    drained_ = Clock::now();
  }

  std::string folder_;
  std::string suffix_;
  std::int64_t max_queue_;
  double flush_secs_;
  std::mutex mutex_;
  std::optional<EventFile> file_;
  std::vector<Waiting> waiting_;
  std::map<Device, Array> buffers_;
  Clock::time_point drained_ = Clock::now();
  std::optional<std::int64_t> drained_step_;
};

}  // namespace lockstep::detail::tensorboard
