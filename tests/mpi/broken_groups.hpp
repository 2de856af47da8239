#pragma once

#include <mpi.h>

#include <cstdlib>

namespace lockstep::test::processes {

/// A process with a broken group exits without `MPI_Finalize`, which `mpirun` counts as a failure.
/// Where all processes live on, a test calls this once, after MPI has started.
inline void finalize_at_exit() {
  std::atexit([] {
    int is_finalized = 0;
    MPI_Finalized(&is_finalized);
    if (is_finalized == 0) MPI_Finalize();
  });
}

}  // namespace lockstep::test::processes
