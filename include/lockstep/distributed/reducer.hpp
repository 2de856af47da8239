#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph_task.hpp"
#include "lockstep/distributed/reduction_plan.hpp"

// This folder holds all replicated state, and sums gradients over the replicas.
//
// A wrapped parameter is a `ReplicatedTensor`, with a copy on each device. Its `ReplicatedStorage`
// keeps the copies equal when the user writes to one. Its gradient lies in a slot of a
// `GradBucket`. `backward` runs the graph with a `Reducer`, which all-reduces each bucket as soon
// as the bucket's last gradient is known. Then every replica has the whole batch's gradients, and
// an optimizer updates each copy where it lies, through the parameter's `ReplicaGroup`. Operations
// that need the whole batch during the forward pass, such as batch norm, use collectives.hpp.
namespace lockstep::detail {

/// All-reduces the gradients of replicated parameters during one backward pass. The loss is already
/// the whole batch's, so the replicas' terms are summed and never averaged. For a sharded
/// optimizer, read reduce-scatter for all-reduce throughout: the bucket makes that choice.
///
/// `on_planned` makes a `BucketReduction` for each bucket that the graph reaches. For each rank,
/// its `ready_after` is the last task that adds to one of the bucket's gradients. Its `leaves` map
/// each slot to the task of that parameter's leaf on each rank, whose buffer holds the rank's term.
///
/// Each replica's thread writes its terms to a bucket and comes to a rendezvous, where the last to
/// arrive issues the all-reduce for all. On GPUs that runs on a second stream, ordered after those
/// writes, while the replicas go on with earlier layers. `on_finished` orders the compute streams
/// after the all-reduces, so the optimizer's kernels read complete sums. The host does not wait
/// for the sums.
///
/// No lock is needed. A replica touches only its own rank's gradients and its own entry of `next_`,
/// and all else is changed either inside a rendezvous or on the caller's thread while no replica
/// runs.
class Reducer final : public GraphTaskHooks {
 public:
  /// `processes` is the graph's group that spans processes, or a default one if it has none.
  explicit Reducer(const ReplicaGroup& processes) : processes_(processes) {}

  void on_planned(Plan& plan) override {
    // This only reads the plan. It groups the leaves by bucket, finds the task after which each
    // bucket is complete on each rank, and sorts the buckets by their last task.
    reductions_ = plan_reductions(plan);
    // If the processes' graphs reach different parameters, each takes the union, and sums it at
    // the end of the pass.
    if (processes_.spans_processes()) agree_on_reductions(plan, reductions_, processes_);
    for (const BucketReduction& reduction : reductions_) {
      // A parameter that was frozen after the forward pass still gets this gradient.
      for (const auto& [slot, tasks] : reduction.leaves) {
        reduction.bucket->slot(slot).is_frozen = false;
      }
      reduction.bucket->begin_backward();
      next_.resize(std::max<std::size_t>(next_.size(), reduction.bucket->group().size()));
    }
  }

  bool is_only_producer(const Node& producer, const Node& leaf) const override {
    const BucketSink* sink = bucket_sink_of(leaf);
    if (sink != nullptr) return runs_on_replica_of(producer, *sink);
    // A wrapper of one device has no buckets, and no other replica that could add to a leaf.
    return leaf.is_leaf() && producer.active != nullptr && producer.active->mesh->size() == 1;
  }

  /// Takes the replica through the all-reduces that are ready now that it has run `task`.
  void after_node(Plan& plan, Replica& replica, std::uint64_t sequence_nr, int task) override {
    const int rank = replica.local_rank;
    if (rank >= std::ssize(next_)) return;
    if (task < 0) next_[rank] = 0;
    for (std::size_t& next = next_[rank]; next < reductions_.size(); ++next) {
      BucketReduction& reduction = reductions_[next];
      if (reduction.sequence_nr != sequence_nr) continue;
      if (reduction.ready_after[rank] > task) return;
      all_reduce_with_others(plan, replica, reduction);
    }
  }

  /// Sums the buckets that no replica issued, such as one with a gradient from outside the
  /// replicas.
  void on_finished(Plan& plan, SkipFlags& flags) override {
    for (BucketReduction& reduction : reductions_) {
      if (reduction.is_issued) continue;
      for (int rank = 0; rank < reduction.bucket->group().size(); ++rank) {
        write_terms(plan, reduction, rank);
      }
      issue(plan, reduction, Overlap::no);
    }
    wait();
    attach_skip_flags(flags);
    for (const BucketReduction& reduction : reductions_) reduction.bucket->end_backward();
  }

  /// The slots include those that only another process's graph reaches.
  void on_failed() override {
    for (const BucketReduction& reduction : reductions_) {
      for (const auto& [slot, tasks] : reduction.leaves) {
        reduction.bucket->slot(slot).health.is_spoiled = true;
      }
    }
    try {
      wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller rethrows the first error.
    }
  }

 private:
  /// Writes this replica's terms, and then waits for the others, of which the last issues the sum.
  static void all_reduce_with_others(Plan& plan, Replica& replica, BucketReduction& reduction) {
    write_terms(plan, reduction, replica.local_rank);
    const auto issue_for_all = [&](Offers<BucketReduction> arrived) {
      // A replica that had no samples is not running, but its device takes part in the collective.
      for (int rank = 0; rank < reduction.bucket->group().size(); ++rank) {
        if (arrived[rank] == nullptr) write_terms(plan, reduction, rank);
      }
      // A first step allocates memory and loads kernels, which can block behind a running
      // collective.
      issue(plan, reduction, replica.active->is_warmed_up ? Overlap::yes : Overlap::no);
    };
    replica.apply->rendezvous(replica.local_rank, {RendezvousKind::bucket_all_reduce}, reduction,
                              issue_for_all);
    reduction.bucket->group().mesh().assist(replica.local_rank);
  }

  static void write_terms(Plan& plan, const BucketReduction& reduction, int rank) {
    for (const auto& [slot, tasks] : reduction.leaves) {
      const Var term = tasks[rank] >= 0 ? plan.buffer({tasks[rank]}).grad : Var();
      reduction.bucket->write_term(slot, rank, term.defined() ? term.array() : Array());
    }
  }

  /// Starts the all-reduce once every rank's terms are written, and takes those terms out of the
  /// plan.
  static void issue(Plan& plan, BucketReduction& reduction, Overlap overlap) {
    GradBucket& bucket = *reduction.bucket;
    std::vector<int> slots;
    for (const auto& [slot, tasks] : reduction.leaves) {
      slots.push_back(slot);
      bool has_term = bucket.group().spans_processes();  // Another process may have the only one.
      for (const int task : tasks) {
        if (task >= 0 && std::exchange(plan.buffer({task}).grad, {}).defined()) has_term = true;
      }
      if (has_term) bucket.slot(slot).has_gradient = true;
    }
    bucket.reduce(slots, overlap);
    reduction.is_issued = true;
  }

  /// Orders later work on each device after the all-reduces that overlap it.
  void wait() const {
    const DeviceMesh* previous = nullptr;
    for (const BucketReduction& reduction : reductions_) {
      DeviceMesh& mesh = reduction.bucket->group().mesh();
      if (std::exchange(previous, &mesh) != &mesh) mesh.wait();
    }
  }

  /// The devices' flags are all-reduced too, so that a fault on one GPU stops the update on all.
  void attach_skip_flags(SkipFlags& flags) const {
    std::map<const DeviceMesh*, SkipFlagList> by_mesh;
    for (const BucketReduction& reduction : reductions_) {
      const ReplicaGroup& group = reduction.bucket->group();
      if (!queue_of(group.devices().front()).defers_faults()) continue;
      SkipFlagList& summed = by_mesh[&group.mesh()];
      if (summed == nullptr) {
        std::vector<Array> each;
        for (const Device device : group.devices()) each.push_back(SkipFlags::read(device));
        group.mesh().all_reduce_flags(each, group.timeout());
        summed = std::make_shared<std::vector<Array>>(std::move(each));
      }
      for (const auto& [slot, tasks] : reduction.leaves) {
        flags.attach(reduction.bucket->slot(slot).health, summed);
      }
    }
  }

  ReplicaGroup processes_;
  std::vector<BucketReduction> reductions_;  ///< In the order in which they are issued.
  std::vector<std::size_t> next_;            ///< For each local rank, the next reduction to join.
};

}  // namespace lockstep::detail
