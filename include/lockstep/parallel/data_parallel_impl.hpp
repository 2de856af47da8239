#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/parallel/module_replicas.hpp"
#include "lockstep/parallel/options.hpp"
#include "lockstep/parallel/scatter.hpp"
#include "lockstep/replica/generator.hpp"

namespace lockstep::detail {

inline constexpr const char* nesting_cure =
    "wrappers do not nest, so wrap only the outermost module, or call one wrapper after the other";

/// Who gets which rows in one call.
struct Split {
  ActiveRanks active{};
  std::vector<LocalBatch> shards{};  ///< For each rank, within this process's rows.
  WriteBack write_back{};
  ShardCopies copies{};
};

/// All of DataParallel that does not depend on the module's type.
class DataParallelImpl {
 public:
  LOCKSTEP_ENTRY explicit DataParallelImpl(DataParallelOptions given)
      : options_(checked(std::move(given))),
        mesh_(mesh_for(options_.devices, impl_of(options_.group))),
        replicas_(mesh_, options_.timeout, options_.bucket_bytes) {
    refuse_inside_replica("DataParallel", nesting_cure);
    call_purpose_ = concat("a call of wrapper ", mesh_.connect(options_.timeout));
  }

  const DataParallelOptions& options() const { return options_; }
  int size() const { return mesh_.size(); }
  ModuleReplicas& replicas() { return replicas_; }

  /// For steps that come before a conference, where the other processes learn if they threw.
  template <class Work>
  decltype(auto) on_behalf_of_all(const Work& work) const {
    return reporting_failure(mesh_.process_group(), options_.timeout, work);
  }

  /// Waits for replicas that missed an earlier deadline, since they still use their modules.
  LOCKSTEP_ENTRY void settle(const char* operation) {
    refuse_inside_replica(operation, nesting_cure);
    if (overdue_ == nullptr) return;
    if (overdue_->has_stragglers(options_.timeout)) {
      fail<DeviceError>(operation, ": a replica that missed its deadline is still running after ",
                        "a further ", options_.timeout.count(),
                        " s; if it never ends, restart from a checkpoint");
    }
    reconcile_writes(*overdue_, CommScope::process);
    overdue_ = nullptr;
  }

  LOCKSTEP_ENTRY Split split(const BatchSurvey& survey) {
    Split result{.active = {.mesh = &mesh_, .timeout = options_.timeout},
                 .shards = deal_rows(survey.rows().value_or(0), options_.shares)};
    for (int rank = 0; rank < size(); ++rank) {
      // Without a batch there is nothing to sit out.
      if (result.shards[rank].size > 0 || !survey.rows()) result.active.ranks.push_back(rank);
    }
    if (result.active.ranks.empty()) result.active.ranks.push_back(0);
    if (modes().record_graph) {
      constexpr std::size_t most_remembered = 4096;
      if (trained_shapes_.size() == most_remembered) trained_shapes_.clear();
      result.active.is_familiar = !trained_shapes_.insert(survey.signature()).second;
    }
    return result;
  }

  Scatter scatter_to(int rank, Split& split) const {
    return {split.shards[rank],
            mesh_.device(rank),
            options_.dim,
            mesh_.leader_of(rank) != rank,
            rank == split.active.ranks.front(),
            mesh_.process_group() != nullptr,
            split.write_back,
            split.copies};
  }

  /// Runs `work` on each replica that has rows.
  LOCKSTEP_ENTRY void run(const Split& split, ParallelApply::Work work) {
    replicas_.refresh();
    const auto call = std::make_shared<ParallelApply>(split.active, Phase::forward);
    const RandomState start = brief_replicas(*call, split);
    try {
      if (may_have_drifted_) replicas_.take_first_process_values();
      may_have_drifted_ = false;
      split.copies.join_exposed();
      call->run(std::move(work));
      split.copies.join();
      skip_draws(greatest_draw_count(*call) - start.count);
      reconcile_writes(*call, CommScope::world);
      split.write_back.apply();
    } catch (...) {
      overdue_ = call;
      may_have_drifted_ = mesh_.process_group() != nullptr;
      // After an abort, settling would first wait for a new communicator, and delay this error.
      if (!call->has_stragglers() && latest_abort() == split.active.last_abort) try_to_settle();
      report_failure(mesh_.process_group(), options_.timeout);
      throw;
    }
  }

  /// Runs `change(rank)` for each replica in turn, on this thread. Each makes the same draws.
  /// `relink` follows even if it throws, since it may have replaced parameters by then.
  LOCKSTEP_ENTRY void update(const std::function<void(int)>& change,
                             const std::function<void()>& relink) {
    settle("update");
    replicas_.refresh();
    ParallelApply call(all_ranks(mesh_, options_.timeout), Phase::solo);
    const RandomState start = random_state();
    std::exception_ptr failure;
    for (int rank = 0; rank < size(); ++rank) {
      call.replica(rank).random = start;
      const Scoped place(context(), Context{.replica = &call.replica(rank)});
      try {
        change(rank);
      } catch (...) {
        if (failure == nullptr) failure = std::current_exception();
      }
    }
    skip_draws(call.replica(0).random.count - start.count);
    try {
      on_behalf_of_all([&] {
        if (failure != nullptr && mesh_.process_group() != nullptr) std::rethrow_exception(failure);
        mesh_.process_rendezvous("the end of update", {}, options_.timeout);
      });
    } catch (...) {
      failure = std::current_exception();
      may_have_drifted_ = true;
    }
    reconcile_writes(call, failure != nullptr ? CommScope::process : CommScope::world);
    relink();
    if (failure != nullptr) std::rethrow_exception(failure);
  }

 private:
  /// Tells each its place in the batch of all processes, and the first process's random state.
  RandomState brief_replicas(ParallelApply& call, const Split& split) const {
    const RandomState own = random_state();
    const std::vector<Numbers> all =
        mesh_.process_rendezvous(call_purpose_,
                                 {split.shards.front().whole, static_cast<std::int64_t>(own.seed),
                                  static_cast<std::int64_t>(own.count)},
                                 options_.timeout);
    const RandomState start{static_cast<std::uint64_t>(all.front()[1]),
                            static_cast<std::uint64_t>(all.front()[2])};
    std::int64_t before = 0;
    std::int64_t whole = 0;
    for (int process = 0; process < options_.group.size(); ++process) {
      if (process == options_.group.rank()) before = whole;
      whole += all[process][0];
    }
    for (const int rank : split.active.ranks) {
      const LocalBatch& shard = split.shards[rank];
      call.replica(rank).batch = {shard.size, before + shard.offset, whole};
      call.replica(rank).random = start;
    }
    return start;
  }

  std::uint64_t greatest_draw_count(ParallelApply& call) const {
    std::int64_t count = 0;
    for (const int rank : call.active().ranks) {
      count = std::max(count, static_cast<std::int64_t>(call.replica(rank).random.count));
    }
    for (const Numbers& theirs :
         mesh_.process_rendezvous("the end of its call", {count}, options_.timeout)) {
      count = std::max(count, theirs.front());
    }
    return count;
  }

  static void reconcile_writes(ParallelApply& call, CommScope scope) {
    std::vector<Replica*> replicas;
    for (const int rank : call.active().ranks) replicas.push_back(&call.replica(rank));
    reconcile(replicas, scope);
  }

  /// After a failure, which says more than a second would; the next call tries again.
  void try_to_settle() {
    const Scoped unheard(drops_errors(), true);
    try {
      settle("DataParallel");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  DataParallelOptions options_;
  DeviceMesh& mesh_;
  ModuleReplicas replicas_;
  std::shared_ptr<ParallelApply>
      overdue_;  ///< A failed call whose writes have yet to reach all copies.
  std::set<std::uint64_t> trained_shapes_;
  std::string call_purpose_;
  /// After a failure, which all processes see, they may have got unequally far with their writes.
  bool may_have_drifted_ = false;
};

}  // namespace lockstep::detail
