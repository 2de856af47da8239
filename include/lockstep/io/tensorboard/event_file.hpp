#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "lockstep/io/file.hpp"
#include "lockstep/io/tensorboard/encoding.hpp"

namespace lockstep::detail::tensorboard {

inline double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The place of a value in a log.
struct Point {
  std::string tag;
  std::int64_t step;
  double time;
};

/// A new event file, which TensorBoard reads after those that its folder already has. It throws
/// `CheckpointError`, for `naming_file`.
///
/// TensorBoard's default loader drops a tag's points from step s on when it meets a new one at s.
/// Its Python loader does that only in files of version 1, and only if the event before has a later
/// step. Version 2 has a marker for restarts instead, but that drops the points of all tags, also
/// of those that count epochs. So the version is 1, and an empty event with a later step precedes
/// every point that may replace others.
class EventFile {
 public:
  EventFile(const std::string& folder, const std::string& suffix) {
    for (std::size_t end = 0; end != std::string::npos;) {
      end = folder.find('/', end + 1);
      const std::string part = folder.substr(0, end);
      if (::mkdir(part.c_str(), 0777) != 0 && errno != EEXIST && !io::is_folder(part)) {
        io::fail_system("cannot make the folder", cure);
      }
    }
    for (long long stamp = next_stamp(folder); !file_.is_open(); ++stamp) {
      path_ = io::path_in(folder, concat("events.out.tfevents.", stamp, ".lockstep", suffix));
      const int number = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (number < 0 && errno != EEXIST) io::fail_system("cannot make a file in the folder", cure);
      file_ = io::Descriptor(number);
    }
    append(event(wall_time(), 0, bytes_field(3, "brain.Event:1")));
    empty_size_ = size_;
  }

  /// Returns the records of a point. `value` is the field of `Summary.Value` that holds its data.
  std::string records(const Point& point, const std::string& value) {
    std::string bytes;
    const auto [last, is_first] = last_steps_.try_emplace(point.tag, point.step);
    if (is_first || point.step <= last->second) {
      const bool has_next = point.step < std::numeric_limits<std::int64_t>::max();
      bytes = event(point.time, point.step + (has_next ? 1 : 0), bytes_field(5, ""));
    }
    last->second = point.step;
    const std::string summary = bytes_field(1, bytes_field(1, point.tag) + value);
    return bytes + event(point.time, point.step, bytes_field(5, summary));
  }

  /// Hands all of the records to the system, which keeps them if the process is killed, or none.
  void append(const std::string& bytes) {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t count = ::pwrite(file_.get(), bytes.data() + done, bytes.size() - done,
                                     static_cast<off_t>(size_ + done));
      if (count < 0 && errno != EINTR) undo_and_fail();
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    size_ += bytes.size();
  }

  /// A network's file system may report a full disk only here.
  void sync() const {
    if (::fsync(file_.get()) != 0 && errno != EINVAL) io::fail_system("cannot write the log", room);
  }

  /// Returns whether the file had no point, and is gone.
  bool remove_if_empty() const { return size_ == empty_size_ && ::unlink(path_.c_str()) == 0; }

 private:
  static constexpr const char* cure = "check the path and its permissions, or log elsewhere";
  static constexpr const char* room = "make room on the disk, or log elsewhere";

  static std::string event(double time, std::int64_t step, const std::string& content) {
    return framed(double_field(1, time) + integer_field(2, step) + content);
  }

  /// TensorBoard reads the files in the order of their names. So a name's time is later than all
  /// others, even if a run restarts within a second, or on a machine whose clock is behind.
  static long long next_stamp(const std::string& folder) {
    DIR* listing = ::opendir(folder.c_str());
    if (listing == nullptr) io::fail_system("cannot open the folder", cure);
    long long stamp = std::max(static_cast<long long>(wall_time()), 1'000'000'000LL);
    while (const dirent* entry = ::readdir(listing)) {
      long long theirs = 0;
      if (std::sscanf(entry->d_name, "events.out.tfevents.%10lld", &theirs) != 1) continue;
      stamp = std::max(stamp, theirs + 1);
    }
    ::closedir(listing);
    return stamp;
  }

  /// Removes a partial record, which would hide all later ones from TensorBoard.
  [[noreturn]] void undo_and_fail() {
    const int cause = errno;
    [[maybe_unused]] const int ignored = ::ftruncate(file_.get(), static_cast<off_t>(size_));
    last_steps_.clear();
    errno = cause;
    io::fail_system("cannot write the log", room);
  }

  std::string path_;
  io::Descriptor file_;
  std::size_t size_ = 0;
  std::size_t empty_size_ = 0;
  std::map<std::string, std::int64_t> last_steps_;
};

}  // namespace lockstep::detail::tensorboard
