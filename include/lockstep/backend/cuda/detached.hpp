#pragma once

#include <future>
#include <thread>
#include <utility>

namespace lockstep::detail::cuda {

/// Runs a vendor call that may never return on a thread of its own, so that the caller can give up
/// on it. `work` must own what it uses. Unlike `std::async`'s, the future can be dropped
/// unfinished.
template <class Work>
auto run_detached(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace lockstep::detail::cuda
