#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "lockstep/parallel/module_replicas.hpp"
#include "lockstep/parallel/options.hpp"
#include "lockstep/parallel/scatter.hpp"

namespace lockstep::detail {

/// How one call's batch is split over the replicas.
struct Split {
  ActiveRanks active{};
  std::vector<LocalBatch> shards{};  ///< By local rank. The offsets are within this process's rows.
  WriteBack write_back{};
  ShardCopies copies{};
};

/// All of DataParallel that does not depend on the module's type.
class DataParallelImpl {
 public:
  explicit DataParallelImpl(DataParallelOptions given);
  ~DataParallelImpl();

  const DataParallelOptions& options() const { return options_; }
  const ReplicaGroup& group() const { return group_; }
  int size() const { return group_.size(); }
  ModuleReplicas& replicas() { return replicas_; }

  /// Finishes an earlier call that failed. It waits for replicas that missed their deadline, since
  /// they still use their modules, and then makes the copies that they wrote to equal again.
  void recover(const char* operation);

  /// The pointer keeps the code that destroys a `Split` out of users' files.
  std::shared_ptr<Split> split(const BatchInfo& batch);
  Scatter scatter_to(int rank, Split& split) const;
  /// Runs `work` on each replica that has samples.
  void run(const Split& split, std::function<void(Replica&)> work);
  /// Makes each replica of a later `run` call `around(replica, work)` in place of `work(replica)`.
  using Around = std::function<void(Replica&, const std::function<void(Replica&)>&)>;
  void run_through(Around around);

  /// Runs `merge`, which fills `uses` with the shared results, and compares those between
  /// processes.
  void gather(const std::function<void()>& merge, const std::vector<SharedUse>& uses) const;

  /// Runs `change(rank)` for each replica in turn, on this thread, each from the same random state.
  /// `relink` runs afterwards even if `change` throws, since it may have replaced parameters by
  /// then.
  void update(const std::function<void(int)>& change, const std::function<void()>& relink);

 private:
  RandomState begin_forward(ParallelApply& apply, const Split& split) const;
  std::uint64_t end_forward(ParallelApply& apply) const;
  void try_to_recover();

  DataParallelOptions options_;
  ReplicaGroup group_;
  ModuleReplicas replicas_;
  std::shared_ptr<ParallelApply> failed_apply_;  ///< Its writes have yet to reach all copies.
  std::set<std::uint64_t> trained_shapes_;       ///< The `BatchInfo::signature`s seen in training.
  Around around_;
  std::string call_name_;  ///< Tells the wrappers apart at a process rendezvous.
  /// Set after a failure, which all processes see, but at which their writes may have got unequally
  /// far.
  bool processes_may_differ_ = false;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/parallel/data_parallel_impl-inl.hpp"
#endif
