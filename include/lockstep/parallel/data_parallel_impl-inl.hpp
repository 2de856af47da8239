#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <utility>

#include "lockstep/parallel/data_parallel_impl.hpp"
#include "lockstep/parallel/shared_uses.hpp"
#include "lockstep/replica/generator.hpp"
#include "lockstep/replica/parallel_apply.hpp"
#include "lockstep/replica/replay.hpp"

namespace lockstep::detail {

inline constexpr const char* nesting_cure =
    "wrappers do not nest, so wrap only the outermost module, or call one wrapper after the other";

LOCKSTEP_INLINE DataParallelImpl::DataParallelImpl(DataParallelOptions given)
    : options_(checked(std::move(given))),
      group_(mesh_for(options_.devices, impl_of(options_.group)), options_.timeout),
      replicas_(group_, options_.bucket_bytes) {
  refuse_inside_replica("DataParallel", nesting_cure);
  call_name_ = concat("a call of wrapper ", group_.mesh().connect(options_.timeout));
}

LOCKSTEP_INLINE DataParallelImpl::~DataParallelImpl() = default;

LOCKSTEP_INLINE void DataParallelImpl::recover(const char* operation) {
  refuse_inside_replica(operation, nesting_cure);
  refuse_inside_recompute(operation, "call recompute in the module's forward, or in run()");
  if (failed_apply_ == nullptr) return;
  if (failed_apply_->has_stragglers(options_.timeout)) {
    fail<DeviceError>(operation, ": a replica that missed its deadline is still running after ",
                      "a further ", options_.timeout.count(),
                      " s; if it never ends, restart from a checkpoint");
  }
  reconcile_writes(*failed_apply_, CommScope::process);
  failed_apply_ = nullptr;
}

LOCKSTEP_INLINE std::shared_ptr<Split> DataParallelImpl::split(const BatchInfo& batch) {
  Split result{.active = {.mesh = &group_.mesh(), .timeout = options_.timeout},
               .shards = split_batch(batch.rows().value_or(0), options_.shares)};
  for (int rank = 0; rank < size(); ++rank) {
    // A replica with no samples is left out, unless the call has no batch at all.
    if (result.shards[rank].size > 0 || !batch.rows()) result.active.ranks.push_back(rank);
  }
  if (result.active.ranks.empty()) result.active.ranks.push_back(0);
  if (modes().record_graph) {
    constexpr std::size_t most_remembered = 4096;
    if (trained_shapes_.size() == most_remembered) trained_shapes_.clear();
    result.active.is_warmed_up = !trained_shapes_.insert(batch.signature()).second;
  }
  return std::make_shared<Split>(std::move(result));
}

LOCKSTEP_INLINE Scatter DataParallelImpl::scatter_to(int rank, Split& split) const {
  return {split.shards[rank],
          group_.mesh().device(rank),
          options_.dim,
          group_.mesh().leader_of(rank) != rank,
          rank == split.active.ranks.front(),
          group_.spans_processes(),
          split.write_back,
          split.copies};
}

LOCKSTEP_INLINE void DataParallelImpl::run(const Split& split, ParallelApply::Work work) {
  if (around_) {
    work = [around = around_, inner = std::move(work)](Replica& replica) {
      around(replica, inner);
    };
  }
  replicas_.refresh();
  const auto apply = std::make_shared<ParallelApply>(split.active, Phase::forward);
  const RandomState start = begin_forward(*apply, split);
  try {
    if (processes_may_differ_) replicas_.broadcast_from_first_process();
    processes_may_differ_ = false;
    split.copies.join_exposed();
    apply->run(std::move(work));
    split.copies.join();
    skip_draws(end_forward(*apply) - start.count);
    reconcile_writes(*apply, CommScope::world);
    split.write_back.apply();
  } catch (...) {
    failed_apply_ = apply;
    processes_may_differ_ = group_.spans_processes();
    // After an abort, recovery would first wait for a new communicator, and delay this error.
    if (!apply->has_stragglers() && latest_abort() == split.active.last_abort) try_to_recover();
    report_failure(group_.process_group(), options_.timeout);
    throw;
  }
}

LOCKSTEP_INLINE void DataParallelImpl::gather(const std::function<void()>& merge,
                                              const std::vector<SharedUse>& uses) const {
  group_.reporting_failure(merge);
  if (!group_.spans_processes()) return;
  compare_shared_uses(uses, group_.process_rendezvous({RendezvousKind::gather_end}, encoded(uses)));
}

LOCKSTEP_INLINE void DataParallelImpl::run_through(Around around) { around_ = std::move(around); }

LOCKSTEP_INLINE void DataParallelImpl::update(const std::function<void(int)>& change,
                                              const std::function<void()>& relink) {
  recover("update");
  replicas_.refresh();
  ParallelApply apply(all_ranks(group_.mesh(), options_.timeout), Phase::independent);
  const RandomState start = random_state();
  std::exception_ptr failure;
  for (int rank = 0; rank < size(); ++rank) {
    apply.replica(rank).random = start;
    const Scoped place(context(), Context{.replica = &apply.replica(rank)});
    try {
      change(rank);
    } catch (...) {
      if (failure == nullptr) failure = std::current_exception();
    }
  }
  skip_draws(apply.replica(0).random.count - start.count);
  try {
    group_.reporting_failure([&] {
      if (failure != nullptr && group_.spans_processes()) std::rethrow_exception(failure);
      group_.process_rendezvous({RendezvousKind::update_end});
    });
  } catch (...) {
    failure = std::current_exception();
    processes_may_differ_ = true;
  }
  reconcile_writes(apply, failure != nullptr ? CommScope::process : CommScope::world);
  relink();
  if (failure != nullptr) std::rethrow_exception(failure);
}

/// Tells each replica its place in the batch of all processes, and gives it the first process's
/// random state, which is returned.
LOCKSTEP_INLINE RandomState DataParallelImpl::begin_forward(ParallelApply& apply,
                                                            const Split& split) const {
  struct Start {
    std::int64_t rows;
    RandomState random;
  };
  const std::vector<Start> all =
      group_.process_rendezvous({RendezvousKind::forward_begin, call_name_},
                                Start{split.shards.front().whole, random_state()});
  std::int64_t before = 0;
  std::int64_t whole = 0;
  for (int process = 0; process < options_.group.size(); ++process) {
    if (process == options_.group.rank()) before = whole;
    whole += all[process].rows;
  }
  for (const int rank : split.active.ranks) {
    const LocalBatch& shard = split.shards[rank];
    apply.replica(rank).batch = {shard.size, before + shard.offset, whole};
    apply.replica(rank).random = all.front().random;
  }
  return all.front().random;
}

/// Compares what the replicas of all processes took for granted of shared tensors. Returns the
/// greatest number of draws that any has reached.
LOCKSTEP_INLINE std::uint64_t DataParallelImpl::end_forward(ParallelApply& apply) const {
  std::uint64_t count = 0;
  std::vector<Numbers> lists;
  for (const int rank : apply.active().ranks) {
    count = std::max(count, apply.replica(rank).random.count);
    lists.push_back(encoded(apply.replica(rank).shared_uses));
    check_sliced_samples(apply.replica(rank));
  }
  // A process sends its first replica's list, followed by its count.
  Numbers own = lists.front();
  own.push_back(static_cast<std::int64_t>(count));
  for (Numbers& theirs : group_.process_rendezvous({RendezvousKind::forward_end}, own)) {
    count = std::max(count, static_cast<std::uint64_t>(theirs.back()));
    theirs.pop_back();
    lists.push_back(std::move(theirs));
  }
  compare_shared_uses(apply.replica(apply.active().ranks.front()).shared_uses, lists);
  return count;
}

/// Makes the replicas' copies equal again after an error. A second error is dropped so that the
/// caller sees the first; the next call retries.
LOCKSTEP_INLINE void DataParallelImpl::try_to_recover() {
  const Scoped quiet(drops_errors(), true);
  try {
    recover("DataParallel");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace lockstep::detail
