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

#include "lockstep/backend/mpi/failure_exchange.hpp"
#include "lockstep/backend/mpi/library.hpp"
#include "lockstep/core/deadline.hpp"
#include "lockstep/core/yield.hpp"

namespace lockstep::detail::mpi {

/// What a message is for. Each channel has its own MPI communicator, so that a rendezvous cannot
/// receive a collective's data, nor the reverse.
enum class Channel : std::uint8_t { rendezvous, data };

inline constexpr int nobody = -1;

/// Sends point-to-point messages between the processes of a group. It polls non-blocking MPI calls,
/// because no deadline could end a wait inside MPI. The first failure breaks the link for good, and
/// a broken link is never destroyed, since MPI may still write to its buffers.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// Opens a link on duplicates of `parent`. Every process of `parent` must call this.
  static std::shared_ptr<Link> open(MPI_Comm parent, Seconds timeout) {
    auto link = std::make_shared<Link>();
    call("MPI_Comm_rank", MPI_Comm_rank, parent, &link->rank_);
    call("MPI_Comm_size", MPI_Comm_size, parent, &link->size_);
    Library::instance().note_opened();
    link->or_break([&] {
      for (MPI_Comm& channel : link->channels_) link->duplicate(parent, channel, timeout);
    });
    link->is_open_ = true;
    return link;
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Returns the lock that the caller must hold through a whole collective, so that two threads'
  /// messages do not interleave. Throws if the link is broken or closed.
  std::unique_lock<std::mutex> acquire() {
    std::unique_lock lock(mutex_);
    if (!why_unusable_.empty()) throw DeviceError(why_unusable_);
    return lock;
  }

  /// Sends to one process while receiving from another; either may be `nobody`. The returned bytes
  /// stay valid until the next call. MPI is only ever given the link's own buffers, because a
  /// transfer cannot be cancelled once it is under way, and goes on after a timeout if the other
  /// process was only late.
  std::string_view pass(Channel channel, int to, std::string_view message, int from,
                        Seconds timeout) {
    int length = 0;
    or_break([&] {
      MPI_Comm comm = channels_[static_cast<std::size_t>(channel)];
      std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      if (to != nobody) send(comm, to, message, requests[0]);
      if (from != nobody) length = receive(comm, from, requests[1], timeout);
      for (MPI_Request& request : requests) complete(request, timeout);
    });
    return {inbox_.data(), static_cast<std::size_t>(length)};
  }

  /// Returns whether the link has failed. A link that was closed has not.
  bool is_broken() const { return is_broken_.load(); }

  /// Breaks the link because NCCL was aborted: see `ProcessGroupImpl::broadcast_abort`.
  std::string broadcast_abort(const std::string& report) {
    std::string diagnosis = "the group is broken, so restart from a checkpoint";
    // A thread that holds the lock is waiting for other processes, and will run the failure
    // exchange itself when that wait ends.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return diagnosis;
    // An earlier failure has already found out which process is to blame.
    if (!why_unusable_.empty()) return why_unusable_;
    note_broken("mpi: NCCL was aborted; " + diagnosis);
    try {
      failure_exchange_.run(channels_.front(), rank_, size_, report);
    } catch (const DeviceError& error) {
      return error.what();
    }
    if (!failure_exchange_.report().empty())
      diagnosis = failure_exchange_.report() + "; " + diagnosis;
    if (!failure_exchange_.silent().empty())
      diagnosis = failure_exchange_.silent() + " did not answer; " + diagnosis;
    why_unusable_ = "mpi: NCCL was aborted; " + diagnosis;
    return diagnosis;
  }

  /// Frees the MPI communicators, once all processes have agreed to close. Later calls throw
  /// `reason`.
  void close(const std::string& reason) {
    const auto lock = acquire();
    why_unusable_ = reason;
    for (MPI_Comm& channel : channels_) call("MPI_Comm_free", MPI_Comm_free, &channel);
    Library::instance().note_closed();
  }

 private:
  static constexpr int message_tag = 0;

  void note_broken(const std::string& reason) {
    why_unusable_ = reason;
    is_broken_.store(true);
    Library::instance().keep_forever(shared_from_this());
  }

  /// Runs `work`, and breaks the link if it throws.
  template <class Work>
  void or_break(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      note_broken(error.what());
      throw;
    }
  }

  void duplicate(MPI_Comm parent, MPI_Comm& channel, Seconds timeout) {
    MPI_Request request = MPI_REQUEST_NULL;
    call("MPI_Comm_idup", MPI_Comm_idup, parent, &channel, &request);
    complete(request, timeout);
    call("MPI_Comm_set_errhandler", MPI_Comm_set_errhandler, channel, MPI_ERRORS_RETURN);
  }

  void send(MPI_Comm comm, int to, std::string_view message, MPI_Request& request) {
    if (message.size() > static_cast<std::size_t>(std::numeric_limits<int>::max())) {
      fail<DeviceError>("mpi: a message has ", message.size(), " bytes, and MPI's limit is 2 GiB");
    }
    outbox_.assign(message);
    call("MPI_Isend", MPI_Isend, outbox_.data(), static_cast<int>(outbox_.size()), MPI_BYTE, to,
         message_tag, comm, &request);
  }

  /// Starts to receive the next message, and returns its length.
  int receive(MPI_Comm comm, int from, MPI_Request& request, Seconds timeout) {
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status{};
    poll(timeout, "MPI_Improbe", [&](int* found) {
      return MPI_Improbe(from, message_tag, comm, found, &message, &status);
    });
    int length = 0;
    call("MPI_Get_count", MPI_Get_count, &status, MPI_BYTE, &length);
    inbox_.resize(std::max(inbox_.size(), static_cast<std::size_t>(length)));
    call("MPI_Imrecv", MPI_Imrecv, inbox_.data(), length, MPI_BYTE, &message, &request);
    return length;
  }

  void complete(MPI_Request& request, Seconds timeout) {
    if (request == MPI_REQUEST_NULL) return;
    poll(timeout, "MPI_Test",
         [&](int* done) { return MPI_Test(&request, done, MPI_STATUS_IGNORE); });
  }

  /// Repeats `test` until it succeeds, and throws at the deadline or at another process's failure
  /// notice. It spins, then yields, then sleeps, so that a short wait ends without delay and a long
  /// wait leaves the core to other threads.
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
        if (try_yield()) continue;
      } else if (waited > timeout || (is_open_ && FailureExchange::has_notice(channels_.front()))) {
        time_out(timeout);
      }
      std::this_thread::sleep_for(std::min(waited / 200, Seconds(1e-3)));
    }
  }

  /// Finds out which processes are to blame, and throws an error that names them.
  [[noreturn]] void time_out(Seconds timeout) {
    if (!is_open_) {
      fail<DeviceError>("mpi::Group: not all ", size_, " processes came within ", timeout.count(),
                        " s; each must make the Group");
    }
    failure_exchange_.run(channels_.front(), rank_, size_, "");
    const std::string silent = failure_exchange_.silent();
    if (const std::string report = failure_exchange_.report(); silent.empty() && !report.empty()) {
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
  std::array<MPI_Comm, 2> channels_{MPI_COMM_NULL, MPI_COMM_NULL};
  std::mutex mutex_;
  std::vector<char> inbox_;
  std::string outbox_;
  FailureExchange failure_exchange_;
  std::atomic<bool> is_broken_{false};
  std::string why_unusable_;
};

}  // namespace lockstep::detail::mpi
