#pragma once

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/backend/mpi/library.hpp"
#include "lockstep/core/deadline.hpp"

namespace lockstep::detail::mpi {

/// Finds the processes that are to blame for a failure. A process that gives up sends a notice to
/// all other processes, and a waiting process that receives a notice gives up too. So all waits end
/// at the first deadline. The processes that send no notice are to blame, even if this process was
/// waiting for a different one.
///
/// MPI may use this object's buffers at any later time, so after `run` it must never be destroyed.
class FailureExchange {
 public:
  /// Returns whether another process has given up. The notice is left for `run` to receive.
  static bool has_notice(MPI_Comm comm) {
    int found = 0;
    call("MPI_Iprobe", MPI_Iprobe, MPI_ANY_SOURCE, notice_tag, comm, &found, MPI_STATUS_IGNORE);
    return found != 0;
  }

  /// Sends this process's notice, and collects the other processes' notices for up to `patience`.
  /// `report` says what has gone wrong in this process, and is empty if nothing has.
  void run(MPI_Comm comm, int rank, int size, std::string report) {
    own_report_ = std::move(report);
    for (int process = 0; process < size; ++process) {
      if (process == rank) continue;
      silent_.push_back(process);
      MPI_Request request = MPI_REQUEST_NULL;
      call("MPI_Isend", MPI_Isend, own_report_.data(), static_cast<int>(own_report_.size()),
           MPI_BYTE, process, notice_tag, comm, &request);
      call("MPI_Request_free", MPI_Request_free, &request);
    }
    const Clock::time_point end = deadline_after(patience);
    while (!silent_.empty() && Clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      std::erase_if(silent_, [&](int process) { return has_answered(comm, process); });
    }
  }

  /// Names the processes that sent no notice, as "process 3" or "processes 1, 2". Returns an empty
  /// string if all have answered.
  std::string silent() const {
    constexpr std::size_t most_named = 8;
    std::string who = silent_.empty() ? "" : silent_.size() == 1 ? "process" : "processes";
    for (std::size_t i = 0; i < std::min(silent_.size(), most_named); ++i) {
      who += concat(i == 0 ? " " : ", ", silent_[i]);
    }
    if (silent_.size() > most_named) who += concat(" and ", silent_.size() - most_named, " more");
    return who;
  }

  /// Returns the first report of another process, or an empty string if there is none.
  std::string report() const {
    for (const auto& [process, notice] : notices_) {
      if (notice.request != MPI_REQUEST_NULL || notice.report.empty()) continue;
      return concat("process ", process, " reports that ", notice.report);
    }
    return {};
  }

 private:
  struct Notice {
    MPI_Request request = MPI_REQUEST_NULL;
    std::string report{};
  };

  static constexpr int notice_tag = 1;
  /// How long to wait for notices. A process that is waiting for its GPUs answers only at its own
  /// deadline, which can be up to a second later than this process's.
  static constexpr std::chrono::seconds patience{2};

  bool has_answered(MPI_Comm comm, int process) {
    int is_done = 0;
    if (!notices_.contains(process)) {
      MPI_Message message = MPI_MESSAGE_NULL;
      MPI_Status status{};
      int found = 0;
      call("MPI_Improbe", MPI_Improbe, process, notice_tag, comm, &found, &message, &status);
      if (found == 0) return false;
      int length = 0;
      call("MPI_Get_count", MPI_Get_count, &status, MPI_BYTE, &length);
      Notice& notice = notices_[process];
      notice.report.resize(static_cast<std::size_t>(length));
      call("MPI_Imrecv", MPI_Imrecv, notice.report.data(), length, MPI_BYTE, &message,
           &notice.request);
    }
    call("MPI_Test", MPI_Test, &notices_[process].request, &is_done, MPI_STATUS_IGNORE);
    return is_done != 0;
  }

  std::string own_report_;
  std::vector<int> silent_;
  std::map<int, Notice> notices_;
};

}  // namespace lockstep::detail::mpi
