#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/plan.hpp"
#include "lockstep/distributed/bucket_sink.hpp"

// Decides, before a backward pass starts, which buckets it all-reduces and when.
namespace lockstep::detail {

/// One bucket's all-reduce in one backward pass. Tasks are indices into the `Plan`.
struct BucketReduction {
  std::shared_ptr<GradBucket> bucket{};
  /// For each slot that the pass reaches, the task of each local rank's leaf, or -1.
  std::map<int, std::vector<int>> leaves{};
  int last_task = -1;  ///< The last task that adds to any of those leaves.
  /// The parallel apply during whose backward it is issued, or 0 if it waits for the end of the
  /// pass.
  std::uint64_t sequence_nr = 0;
  std::vector<int> ready_after{};  ///< For each local rank, the task that it must follow, or -1.
  bool is_issued = false;
};

/// Whether `node` runs on the replica that holds this copy of a parameter.
inline bool runs_on_replica_of(const Node& node, const BucketSink& sink) {
  return node.active != nullptr && node.active->mesh == &sink.bucket->group().mesh() &&
         node.order.rank == sink.rank;
}

/// Collective nodes and buckets both use the rendezvous, so all replicas must reach them in one
/// order. On every rank, a bucket therefore follows each collective node that precedes its last
/// gradient on any rank.
inline void order_after_collectives(const Plan& plan, BucketReduction& reduction) {
  for (int index = plan.parts_of(reduction.last_task).second - 1; index >= 0; --index) {
    const Node& node = *plan.tasks[index].node;
    if (node.order.sequence_nr != reduction.sequence_nr) return;
    if (node.collective == nullptr || !plan.tasks[index].runs) continue;
    for (int part = plan.parts_of(index).first; part <= index; ++part) {
      int& ready = reduction.ready_after[plan.tasks[part].node->order.rank];
      ready = std::max(ready, part);
    }
    return;
  }
}

/// Returns the reductions of a pass in the order in which they are issued. A bucket is ready after
/// its last gradient in the whole graph, so unused parameters and several forward passes need no
/// option.
inline std::vector<BucketReduction> plan_reductions(const Plan& plan) {
  std::map<std::uint64_t, BucketReduction> by_id;
  for (int index = plan.first_leaf(); index < plan.size(); ++index) {
    const BucketSink* sink = bucket_sink_of(plan.leaf(index));
    if (sink == nullptr) continue;
    const int ranks = sink->bucket->group().size();
    BucketReduction& reduction = by_id[sink->bucket->id()];
    reduction.bucket = sink->bucket;
    reduction.ready_after.resize(ranks, -1);
    reduction.leaves.try_emplace(sink->slot, ranks, -1).first->second[sink->rank] = index;
  }
  if (by_id.empty()) return {};

  // The loop runs from the end, so the first task that it sees for a bucket is that bucket's last.
  for (int index = plan.first_leaf() - 1; index >= 0; --index) {
    const Node& node = *plan.tasks[index].node;
    for (const Edge& edge : node.inputs) {
      const BucketSink* sink = edge.node != nullptr ? bucket_sink_of(*edge.node) : nullptr;
      if (sink == nullptr) continue;
      BucketReduction& reduction = by_id[sink->bucket->id()];
      if (reduction.last_task < 0) {
        reduction.last_task = index;
        reduction.sequence_nr = node.order.sequence_nr;
      }
      if (node.order.sequence_nr != reduction.sequence_nr) continue;
      // A gradient from another thread arrives only after the replicas have finished.
      if (!runs_on_replica_of(node, *sink)) reduction.sequence_nr = 0;
      reduction.ready_after[sink->rank] = std::max(reduction.ready_after[sink->rank], index);
    }
  }

  std::vector<BucketReduction> reductions;
  for (auto& [id, reduction] : by_id) {
    if (reduction.sequence_nr != 0) order_after_collectives(plan, reduction);
    const auto later =
        std::ranges::upper_bound(reductions, reduction.last_task, {}, &BucketReduction::last_task);
    reductions.insert(later, std::move(reduction));
  }
  return reductions;
}

/// Encodes a group's reductions for the other processes. Each is its bucket's index, the number of
/// collective nodes before it (-1 if it waits for the end), the number of its slots, and those
/// slots.
inline Numbers encode_reductions(const Plan& plan, const std::vector<BucketReduction>& reductions,
                                 const ReplicaGroup& group) {
  Numbers numbers;
  int collectives = 0;
  int next = 0;
  for (const BucketReduction& reduction : reductions) {
    if (!reduction.bucket->group().has_same_replicas(group)) continue;
    for (; next <= reduction.last_task; next = plan.parts_of(next).second) {
      collectives += plan.tasks[next].node->collective != nullptr ? 1 : 0;
    }
    numbers.push_back(reduction.bucket->index());
    numbers.push_back(reduction.sequence_nr != 0 ? collectives : -1);
    numbers.push_back(std::ssize(reduction.leaves));
    for (const auto& [slot, tasks] : reduction.leaves) numbers.push_back(slot);
  }
  return numbers;
}

/// Makes the processes of `group` issue the same all-reduces. If their graphs reach the same
/// parameters in the same order, they keep their plans. Otherwise each all-reduces whatever any of
/// them reaches, at the end of the pass.
inline void agree_on_reductions(const Plan& plan, std::vector<BucketReduction>& reductions,
                                const ReplicaGroup& group) {
  const std::vector<Numbers> all = group.process_rendezvous(
      {RendezvousKind::backward_begin}, encode_reductions(plan, reductions, group));
  if (std::ranges::count(all, all.front()) == std::ssize(all)) return;

  std::map<std::int64_t, BucketReduction> merged;
  std::erase_if(reductions, [&](const BucketReduction& reduction) {
    if (!reduction.bucket->group().has_same_replicas(group)) return false;
    merged[reduction.bucket->index()].leaves = reduction.leaves;
    return true;
  });
  for (const Numbers& theirs : all) {
    for (auto entry = theirs.begin(); entry != theirs.end(); entry += 3 + entry[2]) {
      BucketReduction& reduction = merged[entry[0]];
      reduction.bucket = GradBucket::find(group, entry[0]);
      if (reduction.bucket == nullptr) {
        fail("backward: another process used a wrapper that this one has destroyed; keep the same ",
             "wrappers on all");
      }
      for (auto slot = entry + 3; slot != entry + 3 + entry[2]; ++slot) {
        reduction.leaves.try_emplace(static_cast<int>(*slot), group.size(), -1);
      }
    }
  }
  for (auto& [index, reduction] : merged) reductions.push_back(std::move(reduction));
}

}  // namespace lockstep::detail
