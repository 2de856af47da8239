#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <system_error>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep::detail::io {

/// Runs `action`. If that throws a `CheckpointError`, throws a `Kind` with the operation and the
/// path in front of its message, so that inner code need not know either.
template <class Kind = CheckpointError, class Action>
decltype(auto) naming_file(const char* operation, const std::string& path, Action&& action) {
  try {
    return action();
  } catch (const CheckpointError& error) {
    fail<Kind>(operation, ": '", path, "': ", error.what());
  }
}

/// Throws a `CheckpointError` that includes the text for the current `errno`.
[[noreturn]] LOCKSTEP_COLD inline void fail_system(const char* problem, const char* cure) {
  const int code = errno;
  fail<CheckpointError>(problem, " (", std::generic_category().message(code), "); ", cure);
}

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

/// A regular file that is open for reading. The descriptor keeps referring to the same contents if
/// a save replaces the path meanwhile. The file is read and not mapped, so that if it shrinks the
/// result is an error and not SIGBUS.
class InputFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit InputFile(const std::string& path)
      : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status{};
    if (!file_.is_open() || ::fstat(file_.get(), &status) != 0) {
      fail_system("cannot open it", "check the path and its permissions");
    }
    if (S_ISDIR(status.st_mode)) {
      fail<CheckpointError>("this is a folder; name the .safetensors file in it, or the ",
                            ".index.json of a sharded one");
    }
    if (!S_ISREG(status.st_mode)) {
      fail<CheckpointError>("this is a pipe or a device; copy its contents to a file first");
    }
    size_ = status.st_size;
  }

  std::int64_t size() const { return size_; }

  /// Reads exactly `bytes` bytes, or throws. Several threads may call this at once, because `pread`
  /// uses no common file position.
  void read(std::int64_t offset, void* to, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = ::pread(file_.get(), static_cast<char*>(to) + done, bytes - done,
                                    offset + static_cast<std::int64_t>(done));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_system("cannot read it", "check the disk, or use another copy");
      if (count == 0) fail<CheckpointError>("it was cut short while being read; load it again");
      done += static_cast<std::size_t>(count);
    }
  }

  std::string text(std::int64_t offset, std::int64_t bytes) const {
    std::string contents(static_cast<std::size_t>(bytes), '\0');
    read(offset, contents.data(), contents.size());
    return contents;
  }

 private:
  Descriptor file_;
  std::int64_t size_ = 0;
};

}  // namespace lockstep::detail::io
