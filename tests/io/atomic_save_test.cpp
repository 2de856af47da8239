#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/replace_file.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/tensor/creation.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

// On the CPU, whatever the back end: a forked child cannot use a GPU.
namespace atomic_save_test {

using namespace lockstep;
using Names = std::vector<std::string>;

struct Net {
  int version = 0;
  Buffer<float> first = full({3000}, version);
  Buffer<float> second = full({3000}, version);
  LOCKSTEP_MODULE(first, second)
};

struct Saved : test::ScratchFolder {
  Saved() { write_version(1); }

  void write_version(int version) const { save_checkpoint(file, Net{version}, version); }

  /// Checks that the file is whole.
  int version() const {
    Net net;
    int found = 0;
    load_checkpoint(file, net, found);
    CHECK(net.first.to_vector() == Net{found}.first.to_vector());
    CHECK(net.second.to_vector() == Net{found}.second.to_vector());
    return found;
  }

  /// Places in the header, in each tensor and at the last byte.
  std::vector<rlim_t> offsets() const {
    return {0, 100, 5000, 20'000, test::contents_of(file).size() - 1};
  }

  std::string file = *this / "run";
};

/// While this lives, the kernel refuses a write past `bytes`, and sends a signal to `handler`.
class FileSizeLimit {
 public:
  FileSizeLimit(rlim_t bytes, void (*handler)(int)) : handler_(std::signal(SIGXFSZ, handler)) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

pid_t start_child(const std::function<void()>& action) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child > 0) return child;
  try {
    action();
  } catch (...) {
    std::_Exit(1);
  }
  std::_Exit(0);
}

bool was_killed(pid_t child) {
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
         WTERMSIG(status) == SIGKILL;
}

TEST_CASE_FIXTURE(Saved,
                  "a write that fails at any byte leaves the old checkpoint, and no debris") {
  for (const rlim_t offset : offsets()) {
    test::check_error<CheckpointError>(
        [&] {
          const FileSizeLimit limit(offset, SIG_IGN);
          write_version(2);
        },
        {"save_checkpoint", "File too large", "earlier file is untouched", "free some space"});
    CHECK(version() == 1);
    CHECK(names() == Names{"run"});
  }
  write_version(2);
  CHECK(version() == 2);
}

TEST_CASE_FIXTURE(Saved, "kill -9 at any byte of a save leaves the old checkpoint") {
  for (const rlim_t offset : offsets()) {
    CHECK(was_killed(start_child([&] {
      const FileSizeLimit limit(offset, [](int) { std::raise(SIGKILL); });
      write_version(2);
    })));
    CHECK(version() == 1);
  }
}

TEST_CASE_FIXTURE(Saved, "kill -9 at any moment leaves the old checkpoint or the new one") {
  for (useconds_t delay = 0; delay < 30'000; delay += 1700) {
    const pid_t child = start_child([&] {
      for (int next = 2; next < 100'000; ++next) write_version(next);
    });
    ::usleep(delay);
    CHECK(version() >= 1);  // A reader beside the writer sees a whole file too.
    ::kill(child, SIGKILL);
    CHECK(was_killed(child));
    CHECK(version() >= 1);
  }
}

TEST_CASE_FIXTURE(Saved, "a save keeps the file's permissions, and writes through a link") {
  REQUIRE(::chmod(file.c_str(), 0600) == 0);
  REQUIRE(::symlink("run", (*this / "latest").c_str()) == 0);
  save_checkpoint(*this / "latest", Net{2}, 2);
  CHECK(version() == 2);
  struct stat status{};
  REQUIRE(::stat(file.c_str(), &status) == 0);
  CHECK((status.st_mode & 0777U) == 0600);
}

TEST_CASE_FIXTURE(Saved, "a save to what cannot be a file says why") {
  test::check_error<CheckpointError>([&] { save(path(), Net{}); }, {"is a folder"});
  test::check_error<CheckpointError>([&] { save(*this / "new/run", Net{}); },
                                     {"create the folder"});
  REQUIRE(::mkfifo((*this / "pipe").c_str(), 0600) == 0);
  test::check_error<CheckpointError>([&] { save(*this / "pipe", Net{}); }, {"no ordinary file"});
  CHECK(names() == Names{"pipe", "run"});
}

TEST_CASE("only a lack of space gets the advice to free some") {
  const auto advises = [](int code, const char* phrase) {
    return std::string(detail::io::cure_for_save(code)).find(phrase) != std::string::npos;
  };
  for (const int code : {ENOSPC, EDQUOT}) CHECK(advises(code, "free some space"));
  for (const int code : {EBUSY, EROFS, EPERM, EIO}) CHECK_FALSE(advises(code, "space"));
  CHECK(advises(EBUSY, "mount its folder"));
  CHECK(advises(EROFS, "mount it for writing"));
  CHECK(advises(EPERM, "owner"));
}

/// Gives this process mounts that no other sees, as a container without privileges has.
bool enter_own_namespaces() {
  const std::string user = detail::concat("0 ", ::geteuid(), " 1");
  const std::string group = detail::concat("0 ", ::getegid(), " 1");
  const auto write = [](const char* path, const std::string& text) {
    return static_cast<bool>(std::ofstream(path) << text << std::flush);
  };
  return ::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write("/proc/self/setgroups", "deny") &&
         write("/proc/self/uid_map", user) && write("/proc/self/gid_map", group);
}

TEST_CASE_FIXTURE(Saved, "a save to a bind-mounted file says to mount its folder, which works") {
  constexpr int not_allowed = 77;
  const test::ScratchFolder inside;
  const test::ScratchFolder report;
  const std::string target = inside.write("run", "");
  const pid_t child = start_child([&] {
    const auto bind = [](const std::string& from, const std::string& to) {
      return ::mount(from.c_str(), to.c_str(), nullptr, MS_BIND, nullptr) == 0;
    };
    if (!enter_own_namespaces() || !bind(file, target)) std::_Exit(not_allowed);
    try {
      save_checkpoint(target, Net{2}, 2);
    } catch (const CheckpointError& error) {
      report.write("error", error.what());
    }
    if (version() != 1 || !bind(path(), inside.path())) std::_Exit(1);
    save_checkpoint(target, Net{3}, 3);
  });
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  if (WEXITSTATUS(status) == not_allowed) {
    MESSAGE("this system allows no mounts in a user namespace, so none was tried");
    return;
  }
  CHECK(status == 0);
  CHECK(test::contents_of(report / "error").find("mount its folder") != std::string::npos);
  CHECK(inside.names() == Names{"run"});
  CHECK(version() == 3);
}

}  // namespace atomic_save_test
