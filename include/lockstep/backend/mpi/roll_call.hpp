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

/// Finds the processes at fault after a failure. A process that gives up sends an alarm to all the
/// others, and whoever waits and hears one gives up too. So all who wait end at the first deadline,
/// and those who stay silent are the ones at fault, even if this process waited for another.
///
/// MPI may use its buffers at any later time, so once it has been held it must never be destroyed.
class RollCall {
 public:
  static bool hears_alarm(MPI_Comm comm) {
    int found = 0;
    call("MPI_Iprobe",
         [&] { return MPI_Iprobe(MPI_ANY_SOURCE, alarm_tag, comm, &found, MPI_STATUS_IGNORE); });
    return found != 0;
  }

  /// `report` is what has gone wrong in this process, if anything has.
  void hold(MPI_Comm comm, int rank, int size, std::string report) {
    own_report_ = std::move(report);
    for (int process = 0; process < size; ++process) {
      if (process == rank) continue;
      silent_.push_back(process);
      MPI_Request request = MPI_REQUEST_NULL;
      call("MPI_Isend", [&] {
        return MPI_Isend(own_report_.data(), static_cast<int>(own_report_.size()), MPI_BYTE,
                         process, alarm_tag, comm, &request);
      });
      call("MPI_Request_free", [&] { return MPI_Request_free(&request); });
    }
    const Clock::time_point end = deadline_after(patience);
    while (!silent_.empty() && Clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      std::erase_if(silent_, [&](int process) { return has_answered(comm, process); });
    }
  }

  /// Such as "process 3" or "processes 1, 2". Empty if all have answered.
  std::string silent() const {
    constexpr std::size_t most_named = 8;
    std::string who = silent_.empty() ? "" : silent_.size() == 1 ? "process" : "processes";
    for (std::size_t i = 0; i < std::min(silent_.size(), most_named); ++i) {
      who += concat(i == 0 ? " " : ", ", silent_[i]);
    }
    if (silent_.size() > most_named) who += concat(" and ", silent_.size() - most_named, " more");
    return who;
  }

  /// The first report of another process. Empty if there is none.
  std::string report() const {
    for (const auto& [process, alarm] : alarms_) {
      if (alarm.request != MPI_REQUEST_NULL || alarm.report.empty()) continue;
      return concat("process ", process, " reports that ", alarm.report);
    }
    return {};
  }

 private:
  struct Alarm {
    MPI_Request request = MPI_REQUEST_NULL;
    std::string report{};
  };

  static constexpr int alarm_tag = 1;
  /// A process that waits for its GPUs answers at its own deadline, up to a second after this one.
  static constexpr std::chrono::seconds patience{2};

  bool has_answered(MPI_Comm comm, int process) {
    int is_done = 0;
    if (!alarms_.contains(process)) {
      MPI_Message message = MPI_MESSAGE_NULL;
      MPI_Status status{};
      int found = 0;
      call("MPI_Improbe",
           [&] { return MPI_Improbe(process, alarm_tag, comm, &found, &message, &status); });
      if (found == 0) return false;
      int length = 0;
      call("MPI_Get_count", [&] { return MPI_Get_count(&status, MPI_BYTE, &length); });
      Alarm& alarm = alarms_[process];
      alarm.report.resize(static_cast<std::size_t>(length));
      call("MPI_Imrecv", [&] {
        return MPI_Imrecv(alarm.report.data(), length, MPI_BYTE, &message, &alarm.request);
      });
    }
    call("MPI_Test",
         [&] { return MPI_Test(&alarms_[process].request, &is_done, MPI_STATUS_IGNORE); });
    return is_done != 0;
  }

  std::string own_report_;
  std::vector<int> silent_;
  std::map<int, Alarm> alarms_;
};

}  // namespace lockstep::detail::mpi
