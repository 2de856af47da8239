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

/// One look at how far a communicator's GPUs have got. Even a query of an event can block, while
/// another thread holds the context's lock to load a kernel. So each GPU is asked by a thread of
/// its own, and one that has not answered within a second is reported as such.
class Probe {
 public:
  /// Retires the collectives that have ended on every GPU.
  explicit Probe(Ranks& ranks) : ranks_(ranks), collectives_(ranks.in_flight().all()) {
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
    // If the others have ended them all, the GPU in trouble may still be at any.
    if (!is_conclusive() && ended_ == collectives_.size() && ended_ > 0) --ended_;
  }

  /// The first collective that some GPU has not ended, or null.
  CollectivePtr stuck() const {
    return ended_ < collectives_.size() ? collectives_[ended_] : nullptr;
  }

  /// The first from `stuck()` on whose time is up, or null.
  CollectivePtr overdue(Clock::time_point now) const {
    for (std::size_t index = ended_; index < collectives_.size(); ++index) {
      if (collectives_[index]->has_had(1, now)) return collectives_[index];
    }
    return nullptr;
  }

  /// Whether a GPU's queries throw, as all do after a kernel has failed.
  bool found_failure() const {
    return std::any_of(progress_.begin(), progress_.end(),
                       [](const Progress& progress) { return progress.has_failed; });
  }

  /// What keeps this process's ranks from `stuck()`. Empty if all of them are in it.
  std::string absentees() const {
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
    std::size_t ended = 0;     ///< How many of the collectives.
    bool has_arrived = false;  ///< At the next one.
    bool has_failed = false;
    std::string trouble{};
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

  const Ranks& ranks_;
  std::vector<CollectivePtr> collectives_;
  std::vector<Progress> progress_;
  std::size_t ended_ = 0;
};

}  // namespace lockstep::detail::cuda
