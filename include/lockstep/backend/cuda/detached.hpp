#pragma once

#include <future>
#include <thread>
#include <utility>

namespace lockstep::detail::cuda {

/// Runs `work`, a vendor call that may never return, on a thread of its own, so that the caller can
/// give up on it. `work` must own what it uses, since it may outlive the caller. Unlike the future
/// of `std::async`, the result does not wait when it is destroyed.
template <class Work>
auto run_detached(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace lockstep::detail::cuda
