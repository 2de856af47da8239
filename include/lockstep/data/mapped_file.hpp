#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// A file that is mapped for reading. Its pages are read as they are touched, so a large file is
/// not held in a buffer as well as in its tensor.
class MappedFile {
 public:
  MappedFile(const char* operation, const std::string& path)
      : label_(concat(operation, ": '", path, "'")), path_(path) {
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) fail(label_, " cannot be opened: ", last_error(), "; check the path");
    const std::string problem = map(file);
    ::close(file);
    if (!problem.empty()) fail(label_, " ", problem);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    if (size_ > 0) ::munmap(start_, size_);
  }

  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(start_), size_}; }
  /// Returns the operation and the path, with which error messages start.
  const std::string& label() const { return label_; }

  /// Tells the system not to read ahead of the pages that are touched.
  void expect_random_reads() const;
  /// Brings a part of `bytes()` into memory. Throws if the file has shrunk or cannot be read, where
  /// touching the part would kill the process. Call it just before each read of a file that stays
  /// mapped for long.
  void fetch(std::span<const std::byte> part) const;

 private:
  static std::string last_error() { return std::generic_category().message(errno); }

  /// Maps the file. Returns what went wrong, or an empty string, so that the caller can close the
  /// descriptor before it throws.
  std::string map(int file) {
    if (::fstat(file, &status_) != 0) return "cannot be read: " + last_error();
    if (S_ISDIR(status_.st_mode)) return "is a folder; name a file in it";
    if (!S_ISREG(status_.st_mode)) return "is not a regular file; save the data to one first";
    const auto size = static_cast<std::size_t>(status_.st_size);
    if (size == 0) return {};
    start_ = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (start_ == MAP_FAILED) return "cannot be read: " + last_error();
    size_ = size;
    return {};
  }

  std::string label_;
  std::string path_;
  struct stat status_{};
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/mapped_file-inl.hpp"
#endif
