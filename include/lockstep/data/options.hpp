#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "lockstep/backend/process_group.hpp"
#include "lockstep/core/deadline.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/data/weighted_sampler.hpp"

namespace lockstep {
namespace data {

/// One process among several, each of which reads its own rows of every batch.
struct Shard {
  Shard() = default;
  /// For processes that do not talk to each other. They need the same seed.
  Shard(int own_rank, int processes) : rank(own_rank), size(processes) {}
  /// The processes make their loaders together, and take the first one's seed.
  Shard(const std::convertible_to<ProcessGroup> auto& processes)
      : group(processes), rank(group.rank()), size(group.size()) {}

  /// The processes that talk to each other, or by default this one alone.
  ProcessGroup group{};
  /// This process's place, from 0.
  int rank = 0;
  /// The number of processes.
  int size = 1;
};

/// The options of `Loader`.
struct LoaderOptions {
  /// The whole batch, over all devices and processes.
  std::int64_t batch_size = 1;
  /// Gives the samples a new order in each epoch.
  bool shuffle = false;
  /// Of the order and the samples' random numbers. By default it follows from `manual_seed`, and a
  /// loader does not repeat one that has been used and destroyed.
  std::optional<std::uint64_t> seed{};
  /// Leaves out an epoch's last batch if that is short.
  bool drop_last = false;
  /// Threads that make batches ahead. With none, the caller makes each when it needs it.
  int workers = 0;
  /// An `mpi::Group`, or `{rank, size}`.
  Shard group{};
  /// The batches that each worker may be ahead.
  int prefetch = 2;
  /// Once a GPU is in use, batches are made in memory that uploads while the host goes on.
  bool pin_memory = true;
  /// The longest wait for a worker, and for the group's other processes. Unless it is set, the
  /// latter wait has the group's timeout.
  Seconds timeout = detail::default_timeout;
  /// Draws each epoch's samples by their weights, in place of `shuffle`. All processes give the
  /// same one, and share out its draws.
  std::optional<WeightedRandomSampler> sampler{};
};

}  // namespace data

namespace detail {

inline void check_loader_options(const data::LoaderOptions& options) {
  constexpr int most_workers = 1024;
  if (options.batch_size < 1) {
    fail("Loader: batch_size is ", options.batch_size, "; it must be at least 1");
  }
  if (options.workers < 0 || options.workers > most_workers) {
    fail("Loader: workers is ", options.workers, "; it must be from 0 to ", most_workers);
  }
  if (options.sampler && options.shuffle) {
    fail("Loader: both shuffle and a sampler are set; the sampler's draws are in random order, so ",
         "leave out shuffle");
  }
  if (options.prefetch < 1) {
    fail("Loader: prefetch is ", options.prefetch, "; it must be at least 1");
  }
  if (!(options.timeout.count() > 0)) {
    fail("Loader: timeout is ", options.timeout.count(), " s; it must be above 0");
  }
  if (options.group.rank < 0 || options.group.rank >= options.group.size) {
    fail("Loader: a group of ", options.group.size, " has no rank ", options.group.rank,
         "; ranks count from 0");
  }
}

}  // namespace detail
}  // namespace lockstep
