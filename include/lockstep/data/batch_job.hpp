#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

namespace lockstep::detail {

/// What a worker and its consumer know of one batch while it is made.
struct BatchJob {
  explicit BatchJob(std::int64_t number) : batch(number) {}

  const std::int64_t batch;
  std::atomic<std::int64_t> sample{-1};  ///< The one read last, for messages.
  std::atomic<bool> cancelled{false};

  // Guarded by the prefetcher's mutex.
  bool done = false;
  std::shared_ptr<void> result{};
  std::exception_ptr error{};
};

/// May return nothing once its job is cancelled.
using MakeBatch = std::function<std::shared_ptr<void>(BatchJob&)>;

}  // namespace lockstep::detail
