#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <string>

#include "lockstep/io/file.hpp"

namespace lockstep::detail::io {

/// Returns what to do when a save has failed with the system's error `code`.
inline const char* cure_for_save(int code) {
  switch (code) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return "free some space, or save elsewhere";
    case EBUSY:
    case EXDEV:
      return "a file that is mounted by itself, as into a container, cannot be replaced in one "
             "step, so mount its folder instead, or save elsewhere";
    case EROFS: return "mount it for writing, or save elsewhere";
    case EACCES:
    case EPERM: return "change the permissions or the owner, or save elsewhere";
    default: return "check the disk, or save elsewhere";
  }
}

/// The new contents of a file. They are written to a temporary file in the same folder, which
/// `commit` renames over the target atomically. Without a commit the temporary is removed. Where
/// the file system has O_TMPFILE, the temporary has no name until it is complete, so that even a
/// killed process leaves nothing behind.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : target_(resolve_links(path)) {
    struct stat old{};
    const bool exists = ::stat(target_.c_str(), &old) == 0;
    if (path.empty() || (exists && !S_ISREG(old.st_mode))) {
      fail<CheckpointError>(S_ISDIR(old.st_mode) ? "this is a folder" : "this is no ordinary file",
                            "; give a file's name, such as model.safetensors");
    }
    // A rename ignores the target's permissions, so they are checked here.
    if (exists && ::access(target_.c_str(), W_OK) != 0) {
      fail_system("it is write-protected", errno == EACCES
                                               ? "change its permissions, or save elsewhere"
                                               : cure_for_save(errno));
    }
    // The dot makes this a path to the folder, and also starts the temporary's name, to hide it.
    const std::string folder = folder_of(target_) + ".";
    temporary_ = concat(folder, "lockstep-", ::getpid(), "-", this, "-",
                        std::chrono::steady_clock::now().time_since_epoch().count(), ".tmp");
    folder_ = Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder_.is_open()) fail_system("cannot open its folder", "create the folder first");
#ifdef O_TMPFILE
    if (::access("/proc/self/fd", X_OK) == 0) {
      file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    }
#endif
    if (!file_.is_open()) {
      file_ = Descriptor(::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
      if (!file_.is_open()) {
        fail_system("cannot write in its folder",
                    exists ? "a save writes a new file beside the old one, so make the folder "
                             "writable, or choose another folder"
                           : "choose another folder");
      }
      is_named_ = true;
    }
    // The old file's mode is kept. A failure is ignored, since not every file system has modes.
    if (exists) ::fchmod(file_.get(), old.st_mode & 0777U);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (is_named_) ::unlink(temporary_.c_str());
  }

  void write(std::int64_t offset, const void* data, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = ::pwrite(file_.get(), static_cast<const char*>(data) + done,
                                     bytes - done, offset + static_cast<std::int64_t>(done));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_unsaved("cannot write it");
      done += static_cast<std::size_t>(count);
    }
    start_writeback(offset + static_cast<std::int64_t>(bytes));
  }

  /// Syncs the contents, renames them over the target, and then syncs the folder so that the rename
  /// survives a power failure. An unnamed temporary is first linked into the folder, because a link
  /// cannot replace an existing file.
  void commit() {
    if (::fsync(file_.get()) != 0) fail_unsaved("cannot write it");
    if (!is_named_) {
      const std::string unnamed = "/proc/self/fd/" + std::to_string(file_.get());
      is_named_ =
          ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    }
    if (!is_named_ || ::rename(temporary_.c_str(), target_.c_str()) != 0) {
      fail_unsaved("cannot put it in place");
    }
    is_named_ = false;
    if (::fsync(folder_.get()) != 0 && errno != EINVAL) {
      fail_system("it is written, but its folder cannot be synced", "check the disk");
    }
  }

 private:
  [[noreturn]] static void fail_unsaved(const char* problem) {
    const int code = errno;
    const std::string cure = concat("any earlier file is untouched; ", cure_for_save(code));
    errno = code;
    fail_system(problem, cure.c_str());
  }

  /// Follows symbolic links, so that saving to a link replaces the file that it points to.
  static std::string resolve_links(std::string path) {
    char link[4096];
    for (int hops = 0; hops < 40; ++hops) {
      const ssize_t length = ::readlink(path.c_str(), link, sizeof link);
      if (length <= 0) break;
      path = (link[0] == '/' ? "" : folder_of(path)) + std::string(link, link + length);
    }
    return path;
  }

  /// Starts writing each finished 16 MiB to the disk without waiting, so that the sync in `commit`
  /// has little left to do.
  void start_writeback([[maybe_unused]] std::int64_t end) {
#ifdef SYNC_FILE_RANGE_WRITE
    constexpr std::int64_t chunk = std::int64_t{16} << 20U;
    for (; started_ + chunk <= end; started_ += chunk) {
      ::sync_file_range(file_.get(), started_, chunk, SYNC_FILE_RANGE_WRITE);
    }
#endif
  }

  std::string target_;
  std::string temporary_;
  Descriptor folder_;
  Descriptor file_;
  /// Whether `temporary_` exists in the folder, and so must be removed if nothing is committed.
  bool is_named_ = false;
  /// The offset up to which writeback has been started.
  std::int64_t started_ = 0;
};

/// Replaces a file atomically. Every file that the library writes goes through a `Replacement`, so
/// even after a crash `path` holds either its old contents or all that `fill` wrote. On return the
/// new contents are on the disk.
inline void replace_file(const std::string& path, const std::function<void(Replacement&)>& fill) {
  Replacement file(path);
  fill(file);
  file.commit();
}

}  // namespace lockstep::detail::io
