#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "lockstep/backend/mpi/library.hpp"
#include "lockstep/backend/mpi/roll_call.hpp"
#include "lockstep/core/deadline.hpp"

namespace lockstep::detail::mpi {

/// Each has a communicator of its own, so that neither can be taken for the other.
enum class Lane : std::uint8_t { conferences, data };

inline constexpr int nobody = -1;

/// Messages between the processes of a group. No call blocks inside MPI, where no deadline could
/// reach it. The first failure breaks the link for good.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// Every process of `parent` calls it.
  static std::shared_ptr<Link> open(MPI_Comm parent, Seconds timeout) {
    auto link = std::make_shared<Link>();
    call("MPI_Comm_rank", [&] { return MPI_Comm_rank(parent, &link->rank_); });
    call("MPI_Comm_size", [&] { return MPI_Comm_size(parent, &link->size_); });
    Library::instance().note_opened();
    link->or_break([&] {
      for (MPI_Comm& lane : link->lanes_) link->duplicate(parent, lane, timeout);
    });
    link->is_open_ = true;
    return link;
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// To be held through a whole collective. Throws if the link is broken or closed.
  std::unique_lock<std::mutex> take() {
    std::unique_lock lock(mutex_);
    if (!why_down_.empty()) throw DeviceError(why_down_);
    return lock;
  }

  /// Sends to one process while it receives from another; either may be `nobody`. What it returns
  /// lasts until the next call. MPI only ever gets the link's own memory, since a transfer that is
  /// under way cannot be called back, and goes on if the peer was only late.
  std::string_view pass(Lane lane, int to, std::string_view message, int from, Seconds timeout) {
    int length = 0;
    or_break([&] {
      MPI_Comm comm = lanes_[static_cast<std::size_t>(lane)];
      std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      if (to != nobody) send(comm, to, message, requests[0]);
      if (from != nobody) length = receive(comm, from, requests[1], timeout);
      for (MPI_Request& request : requests) complete(request, timeout);
    });
    return {inbox_.data(), static_cast<std::size_t>(length)};
  }

  /// Whether it has failed, which a link that was closed has not.
  bool is_broken() const { return is_broken_.load(); }

  /// Breaks the link for a failure elsewhere: see `ProcessGroupImpl::broadcast_abort`.
  std::string give_up(const std::string& report) {
    std::string verdict = "the group is broken, so restart from a checkpoint";
    // A thread that holds the lock is waiting for the others, and will call the roll itself.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return verdict;
    // The first failure has found out who is at fault.
    if (!why_down_.empty()) return why_down_;
    note_broken("mpi: NCCL was aborted; " + verdict);
    try {
      roll_call_.hold(lanes_.front(), rank_, size_, report);
    } catch (const DeviceError& error) {
      return error.what();
    }
    if (!roll_call_.report().empty()) verdict = roll_call_.report() + "; " + verdict;
    if (!roll_call_.silent().empty()) verdict = roll_call_.silent() + " did not answer; " + verdict;
    why_down_ = "mpi: NCCL was aborted; " + verdict;
    return verdict;
  }

  /// Once all processes have agreed to. Later calls throw `reason`.
  void close(const std::string& reason) {
    const auto lock = take();
    why_down_ = reason;
    for (MPI_Comm& lane : lanes_) call("MPI_Comm_free", [&] { return MPI_Comm_free(&lane); });
    Library::instance().note_closed();
  }

 private:
  static constexpr int message_tag = 0;

  void note_broken(const std::string& reason) {
    why_down_ = reason;
    is_broken_.store(true);
    Library::instance().keep_forever(shared_from_this());
  }

  template <class Work>
  void or_break(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      note_broken(error.what());
      throw;
    }
  }

  void duplicate(MPI_Comm parent, MPI_Comm& lane, Seconds timeout) {
    MPI_Request request = MPI_REQUEST_NULL;
    call("MPI_Comm_idup", [&] { return MPI_Comm_idup(parent, &lane, &request); });
    complete(request, timeout);
    call("MPI_Comm_set_errhandler",
         [&] { return MPI_Comm_set_errhandler(lane, MPI_ERRORS_RETURN); });
  }

  void send(MPI_Comm comm, int to, std::string_view message, MPI_Request& request) {
    if (message.size() > static_cast<std::size_t>(std::numeric_limits<int>::max())) {
      fail<DeviceError>("mpi: a message has ", message.size(), " bytes, and MPI's limit is 2 GiB");
    }
    outbox_.assign(message);
    call("MPI_Isend", [&] {
      return MPI_Isend(outbox_.data(), static_cast<int>(outbox_.size()), MPI_BYTE, to, message_tag,
                       comm, &request);
    });
  }

  /// Starts to receive the next message, and returns its length.
  int receive(MPI_Comm comm, int from, MPI_Request& request, Seconds timeout) {
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status{};
    poll(timeout, "MPI_Improbe", [&](int* found) {
      return MPI_Improbe(from, message_tag, comm, found, &message, &status);
    });
    int length = 0;
    call("MPI_Get_count", [&] { return MPI_Get_count(&status, MPI_BYTE, &length); });
    inbox_.resize(std::max(inbox_.size(), static_cast<std::size_t>(length)));
    call("MPI_Imrecv",
         [&] { return MPI_Imrecv(inbox_.data(), length, MPI_BYTE, &message, &request); });
    return length;
  }

  void complete(MPI_Request& request, Seconds timeout) {
    if (request == MPI_REQUEST_NULL) return;
    poll(timeout, "MPI_Test",
         [&](int* done) { return MPI_Test(&request, done, MPI_STATUS_IGNORE); });
  }

  /// A short wait ends without delay, and a long one leaves the core to others.
  template <class Test>
  void poll(Seconds timeout, const char* name, const Test& test) {
    const Clock::time_point start = Clock::now();
    for (int is_done = 0;;) {
      call(name, [&] { return test(&is_done); });
      if (is_done != 0) return;
      const Seconds waited = Clock::now() - start;
      // On a busy machine a yield loses a whole time slice, and most answers come sooner than this.
      if (waited < std::chrono::microseconds(100)) continue;
      if (waited < std::chrono::milliseconds(5)) {
        std::this_thread::yield();
        continue;
      }
      if (waited > timeout || (is_open_ && RollCall::hears_alarm(lanes_.front())))
        time_out(timeout);
      std::this_thread::sleep_for(std::min(waited / 200, Seconds(1e-3)));
    }
  }

  [[noreturn]] void time_out(Seconds timeout) {
    if (!is_open_) {
      fail<DeviceError>("mpi::Group: not all ", size_, " processes came within ", timeout.count(),
                        " s; each must make the Group");
    }
    roll_call_.hold(lanes_.front(), rank_, size_, "");
    const std::string silent = roll_call_.silent();
    if (const std::string report = roll_call_.report(); silent.empty() && !report.empty()) {
      fail<DeviceError>("mpi: ", report, "; the group is broken, so restart from a checkpoint");
    }
    fail<DeviceError>("mpi: timed out: ", silent.empty() ? "a process" : silent,
                      " did not answer within the deadline (", timeout.count(),
                      " s, or another process's if shorter), so the group is broken; "
                      "restart from a checkpoint, and if the work was only slow, raise .timeout");
  }

  int rank_ = 0;
  int size_ = 1;
  bool is_open_ = false;
  std::array<MPI_Comm, 2> lanes_{MPI_COMM_NULL, MPI_COMM_NULL};
  std::mutex mutex_;
  std::vector<char> inbox_;
  std::string outbox_;
  RollCall roll_call_;
  std::atomic<bool> is_broken_{false};
  std::string why_down_;
};

}  // namespace lockstep::detail::mpi
