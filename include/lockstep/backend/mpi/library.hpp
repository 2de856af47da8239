#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/config.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/fork.hpp"

namespace lockstep::detail::mpi {

/// The process's MPI library. MPI can start only once, so if lockstep starts it, it runs until the
/// process exits.
class Library {
 public:
  LOCKSTEP_VISIBLE static Library& instance() {
    static auto* const library = new Library;
    return *library;
  }

  /// Makes one MPI call, and throws `DeviceError` if it fails. A lock lets one thread in at a time,
  /// as MPI_THREAD_SERIALIZED requires, so the call must not block.
  template <class Function, class... Arguments>
  void call(const char* name, const Function& function, Arguments... arguments) {
    const std::lock_guard lock(mutex_);
    if (const char* reason = why_unusable()) fail<DeviceError>("mpi: ", reason);
    const int status = function(arguments...);
    if (status == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(status, text, &length);
    fail<DeviceError>("mpi: ", name, " failed: ", text, "; restart from a checkpoint");
  }

  /// Starts MPI unless the program already has, and checks that it is fit for use.
  void start() {
    int is_started = 0;
    call("MPI_Init_thread", [&] {
      MPI_Initialized(&is_started);
      if (is_started != 0) return MPI_SUCCESS;
      int level = 0;
      const int status = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
      if (status == MPI_SUCCESS) std::atexit([] { instance().finish(); });
      return status;
    });
    check_thread_level();
    check_launcher();
  }

  bool is_usable() {
    // A forked child must not take the lock, since the thread that held it may not exist there.
    if (is_forked_child()) return false;
    const std::lock_guard lock(mutex_);
    return why_unusable() == nullptr;
  }

  /// These count the open groups. MPI_Finalize waits for all processes without a deadline, so it is
  /// called only if the processes have agreed to close every group. Otherwise the launcher ends the
  /// job when this process exits.
  void note_opened() { ++open_groups_; }
  void note_closed() { --open_groups_; }

  /// Keeps memory that an abandoned request may still write to.
  void keep_forever(std::shared_ptr<void> memory) {
    const std::lock_guard lock(mutex_);
    kept_.push_back(std::move(memory));
  }

 private:
  bool is_forked_child() const { return fork_generation() != fork_generation_; }

  const char* why_unusable() const {
    if (is_forked_child()) return "this process is a fork, and no member of its parent's group";
    int is_finalized = 0;
    MPI_Finalized(&is_finalized);
    return is_finalized != 0 ? "MPI_Finalize has been called; call it after training" : nullptr;
  }

  void check_thread_level() {
    int level = 0;
    call("MPI_Query_thread", MPI_Query_thread, &level);
    if (level >= MPI_THREAD_SERIALIZED) return;
    fail("mpi::Group: MPI runs at ",
         level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED",
         ", but replicas call it from threads of their own; "
         "start it with MPI_Init_thread at MPI_THREAD_SERIALIZED or above, "
         "or leave that to the Group");
  }

  /// Throws if the launcher started several processes but MPI sees only one. A launcher that does
  /// not match this MPI starts many groups of one, which would all train alone and write the same
  /// files.
  void check_launcher() {
    int size = 0;
    call("MPI_Comm_size", MPI_Comm_size, MPI_COMM_WORLD, &size);
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
      const char* started = std::getenv(name);
      if (started == nullptr) continue;
      if (size > 1 || std::strtol(started, nullptr, 10) <= 1) return;
      fail("mpi::Group: the launcher started ", started, " processes (", name,
           "), but MPI sees only this one; "
           "use srun --mpi=pmix, or the mpirun of the MPI that the program was built with");
    }
  }

  void finish() {
    if (!is_usable()) return;
    const std::lock_guard lock(mutex_);
    if (open_groups_ == 0) MPI_Finalize();
  }

  const int fork_generation_ = fork_generation();
  std::mutex mutex_;
  std::atomic<int> open_groups_{0};
  std::vector<std::shared_ptr<void>> kept_;
};

template <class Function, class... Arguments>
void call(const char* name, const Function& function, Arguments... arguments) {
  Library::instance().call(name, function, arguments...);
}

}  // namespace lockstep::detail::mpi
