#pragma once

#include <cstdlib>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <stdexcept>
#include <vector>

#ifdef EXAMPLE_HAS_MPI
#include <lockstep/mpi.hpp>
#endif

namespace gpt2 {

/// The processes that mpirun or srun has started, or else this one alone. A process that is alone
/// does not start MPI, which takes time and can fail in a container.
class Processes {
 public:
  Processes() {
    bool is_launched = false;
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_SIZE"}) {
      is_launched |= std::getenv(name) != nullptr;
    }
    const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
    if (!is_launched && (tasks == nullptr || std::strtol(tasks, nullptr, 10) < 2)) return;
#ifdef EXAMPLE_HAS_MPI
    group = world_.emplace();
#else
    throw std::runtime_error(
        "this program was built without MPI, so its processes cannot train together; install "
        "libopenmpi-dev and build it again");
#endif
  }

  /// Returns this process's share of the machine.
  std::vector<lockstep::Device> devices() const {
#ifdef EXAMPLE_HAS_MPI
    if (world_) return world_->devices();
#endif
    return lockstep::devices("auto");
  }

  lockstep::ProcessGroup group;

#ifdef EXAMPLE_HAS_MPI
 private:
  std::optional<lockstep::mpi::Group> world_;
#endif
};

}  // namespace gpt2
