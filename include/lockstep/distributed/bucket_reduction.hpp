#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "lockstep/autograd/gradient.hpp"
#include "lockstep/autograd/plan.hpp"

namespace lockstep::detail {

inline AccumulateGrad* bucketed_leaf(const NodeTask& task) {
  if (!task.node->is_leaf()) return nullptr;
  auto* leaf = static_cast<AccumulateGrad*>(task.node);
  return leaf->bucket != nullptr ? leaf : nullptr;
}

/// Whether `node` runs on the replica that holds this copy of a parameter.
inline bool runs_beside(const Node& node, const AccumulateGrad& leaf) {
  return node.active != nullptr && node.active->mesh == &leaf.bucket->mesh() &&
         node.order.rank == leaf.rank;
}

/// One bucket's all-reduce in one backward pass.
struct BucketReduction {
  std::shared_ptr<GradBucket> bucket{};
  /// For each slot that the pass reaches, each rank's leaf task, or -1.
  std::map<int, std::vector<int>> leaves{};
  int last_task = -1;  ///< The last that adds to any copy.
  /// The call in whose backward the replicas meet for it; 0 if it waits for the end of the pass.
  std::uint64_t sequence_nr = 0;
  std::vector<int> due_after{};  ///< For each rank, the task that it must follow, or -1.
  bool is_done = false;

  void set_terms(const Plan& plan, int rank) const {
    for (const auto& [slot, tasks] : leaves) {
      bucket->set_term(slot, rank, tasks[rank] >= 0 ? plan.tasks[tasks[rank]].grad : Var());
    }
  }

  /// Follows `set_terms` on every rank.
  void sum(Plan& plan, Overlap overlap) {
    std::vector<int> slots;
    for (const auto& [slot, tasks] : leaves) {
      slots.push_back(slot);
      // Another process may have the only term.
      if (bucket->mesh().process_group() != nullptr) bucket->slot(slot).has_gradient = true;
      for (const int task : tasks) {
        if (task < 0 || !plan.tasks[task].grad.defined()) continue;
        bucket->slot(slot).has_gradient = true;
        plan.tasks[task].grad = {};
      }
    }
    bucket->reduce(slots, overlap);
    is_done = true;
  }
};

/// The replicas meet for joints and for buckets alike, so all must put them in one order. A bucket
/// therefore follows, on every rank, each joint that comes before its last gradient on any.
inline void place_after_joints(const Plan& plan, BucketReduction& reduction) {
  const int end = plan.group_of(reduction.last_task).second;
  for (int index = end - 1; index >= 0; --index) {
    const Node& node = *plan.tasks[index].node;
    if (node.order.sequence_nr != reduction.sequence_nr) return;
    if (node.collective == nullptr || !plan.tasks[index].runs) continue;
    for (int part = plan.group_of(index).first; part <= index; ++part) {
      int& due = reduction.due_after[plan.tasks[part].node->order.rank];
      due = std::max(due, part);
    }
    return;
  }
}

/// The reductions of a pass, in the order in which they are issued. Readiness is counted over the
/// whole graph, so unused parameters and several forwards need no flag.
inline std::vector<BucketReduction> plan_reductions(const Plan& plan) {
  std::map<std::uint64_t, BucketReduction> by_bucket;
  for (int index = plan.size() - 1; index >= 0 && plan.tasks[index].node->is_leaf(); --index) {
    const AccumulateGrad* leaf = bucketed_leaf(plan.tasks[index]);
    if (leaf == nullptr) continue;
    const int ranks = leaf->bucket->mesh().size();
    BucketReduction& reduction = by_bucket[leaf->bucket->id()];
    reduction.bucket = leaf->bucket;
    reduction.due_after.resize(ranks, -1);
    reduction.leaves.try_emplace(leaf->slot, ranks, -1).first->second[leaf->rank] = index;
  }
  if (by_bucket.empty()) return {};

  // From the end, so that the first task seen for a bucket is its last.
  for (int index = plan.size() - 1; index >= 0; --index) {
    const NodeTask& task = plan.tasks[index];
    const Node& node = *task.node;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int source = plan.input(task, i);
      const AccumulateGrad* leaf = source >= 0 ? bucketed_leaf(plan.tasks[source]) : nullptr;
      if (leaf == nullptr) continue;
      BucketReduction& reduction = by_bucket[leaf->bucket->id()];
      if (reduction.last_task < 0) {
        reduction.last_task = index;
        reduction.sequence_nr = node.order.sequence_nr;
      }
      if (node.order.sequence_nr != reduction.sequence_nr) continue;
      if (!runs_beside(node, *leaf)) reduction.sequence_nr = 0;
      reduction.due_after[leaf->rank] = std::max(reduction.due_after[leaf->rank], index);
    }
  }

  std::vector<BucketReduction> reductions;
  for (auto& [id, reduction] : by_bucket) {
    if (reduction.sequence_nr != 0) place_after_joints(plan, reduction);
    const auto later =
        std::partition_point(reductions.begin(), reductions.end(),
                             [last = reduction.last_task](const BucketReduction& other) {
                               return other.last_task <= last;
                             });
    reductions.insert(later, std::move(reduction));
  }
  return reductions;
}

}  // namespace lockstep::detail
