#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <string>
#include <vector>

#include "lockstep/backend/cuda/detached.hpp"
#include "lockstep/backend/cuda/nccl.hpp"

namespace lockstep::detail::cuda {

/// A snapshot of how far a communicator's GPUs have got with its collectives. Even an event query
/// can block, while another thread holds the context's lock to load a kernel. So each GPU is
/// queried on a thread of its own, and a GPU that has not answered within a second is reported as
/// not answering.
class Probe {
 public:
  /// Queries the GPUs, and retires the collectives that have ended on all of them.
  explicit Probe(NcclComms& ranks) : ranks_(ranks), collectives_(ranks.in_flight().all()) {
    std::vector<std::future<Progress>> answers;
    if (collectives_.empty()) return;
    answers.reserve(ranks.gpus().size());
    for (std::size_t rank = 0; rank < ranks.gpus().size(); ++rank) {
      const int device = ranks.gpus()[rank]->device().index();
      answers.push_back(run_detached(
          [all = collectives_, rank, device] { return progress_of(all, rank, device); }));
    }
    const Clock::time_point end = deadline_after(std::chrono::seconds(1));
    ended_ = collectives_.size();
    for (std::future<Progress>& answer : answers) {
      const bool has_answered = answer.wait_until(end) == std::future_status::ready;
      progress_.push_back(has_answered ? answer.get() : Progress{.trouble = "does not answer"});
      if (progress_.back().trouble.empty()) ended_ = std::min(ended_, progress_.back().ended);
    }
    if (is_conclusive() && ended_ > 0) ranks.in_flight().retire(collectives_[ended_ - 1]);
    // A GPU that failed or did not answer may still be in any collective. So if the other GPUs have
    // ended them all, the last collective still counts as stuck.
    if (!is_conclusive() && ended_ == collectives_.size() && ended_ > 0) --ended_;
  }

  /// Returns the first collective that some GPU has not ended, or null.
  CollectivePtr stuck() const {
    return ended_ < collectives_.size() ? collectives_[ended_] : nullptr;
  }

  /// Returns the first collective from `stuck()` on that is past its deadline, or null.
  CollectivePtr overdue(Clock::time_point now) const {
    for (std::size_t index = ended_; index < collectives_.size(); ++index) {
      if (collectives_[index]->has_used(1, now)) return collectives_[index];
    }
    return nullptr;
  }

  /// Returns whether a GPU's query threw, as every query does after a kernel has failed.
  bool found_failure() const {
    return std::any_of(progress_.begin(), progress_.end(),
                       [](const Progress& progress) { return progress.has_failed; });
  }

  /// Says which of this process's ranks are not in `stuck()`, and why. Returns an empty string if
  /// all of them have reached it.
  std::string missing_ranks() const {
    if (!stuck()->is_queued()) return "NCCL did not queue it";
    std::string text;
    for (std::size_t rank = 0; rank < progress_.size(); ++rank) {
      const Progress& own = progress_[rank];
      if (own.trouble.empty() && (own.ended > ended_ || own.has_arrived)) continue;
      text += concat(text.empty() ? "" : ", ", "rank ", ranks_.membership().first_rank + rank, " (",
                     ranks_.gpus()[rank]->device(), ") ",
                     own.trouble.empty() ? "did not arrive" : own.trouble);
    }
    return text;
  }

 private:
  struct Progress {
    std::size_t ended = 0;     ///< How many of the collectives have ended on this GPU.
    bool has_arrived = false;  ///< Whether the GPU has reached the next collective.
    bool has_failed = false;
    std::string trouble{};  ///< Why the progress is unknown; empty if it is known.
  };

  static Progress progress_of(const std::vector<CollectivePtr>& collectives, std::size_t rank,
                              int device) {
    Progress progress;
    try {
      // Many CUDA programs end with a reset, after which no event of that GPU may be queried.
      if (!Driver::instance().is_active(device)) return {.ended = collectives.size()};
      for (const CollectivePtr& next : collectives) {
        if (!next->is_queued()) break;
        if (!next->ends[rank]->query()) {
          progress.has_arrived = next->arrivals[rank]->query();
          break;
        }
        ++progress.ended;
      }
    } catch (const Error& error) {
      progress.has_failed = true;
      progress.trouble = concat("has failed (", error.what(), ")");
    }
    return progress;
  }

  bool is_conclusive() const {
    return std::all_of(progress_.begin(), progress_.end(),
                       [](const Progress& progress) { return progress.trouble.empty(); });
  }

  const NcclComms& ranks_;
  std::vector<CollectivePtr> collectives_;
  std::vector<Progress> progress_;
  std::size_t ended_ = 0;
};

}  // namespace lockstep::detail::cuda
