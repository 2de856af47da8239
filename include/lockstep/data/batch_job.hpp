#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

namespace lockstep::detail {

/// The state of one batch while a worker makes it and the loop's thread waits for it.
struct BatchJob {
  explicit BatchJob(std::int64_t number) : batch(number) {}

  const std::int64_t batch;
  /// The index of the sample that the worker started last, or -1. A timeout's message names it.
  std::atomic<std::int64_t> sample{-1};
  /// Set when the loop ends early. The worker checks it before each sample.
  std::atomic<bool> cancelled{false};

  /// Whether making the batch drew random numbers. The consumer reads it once the job is done.
  bool has_drawn = false;

  // The prefetcher's mutex guards these three. The worker sets them together when it finishes.
  bool done = false;
  std::shared_ptr<void> result{};
  std::exception_ptr error{};
};

/// Makes the batch of a job, with its type erased. It may return null once the job is cancelled.
using MakeBatch = std::function<std::shared_ptr<void>(BatchJob&)>;

}  // namespace lockstep::detail
