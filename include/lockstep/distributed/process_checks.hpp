#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/distributed/bucket_reduction.hpp"

// What a backward pass adds when its replicas are spread over several processes.
namespace lockstep::detail {

inline GroupScope group_of(const Plan& plan) {
  GroupScope group;
  const auto consider = [&](DeviceMesh& mesh, Seconds timeout) {
    if (mesh.process_group() == nullptr) return;
    if (group.mesh != nullptr && group.mesh != &mesh) {
      fail(
          "backward: the graph spans wrappers with different devices or groups; across processes, ",
          "give them all the same");
    }
    group = {&mesh, timeout};
  };
  for (const NodeTask& task : plan.tasks) {
    if (const ActiveRanks* active = task.node->active.get())
      consider(*active->mesh, active->timeout);
    if (const AccumulateGrad* leaf = bucketed_leaf(task)) {
      consider(leaf->bucket->mesh(), leaf->bucket->timeout());
    }
  }
  return group;
}

/// The root stands for one value that every process holds, and only the first seeds it. So it must
/// not depend on anything of one process's own, except through rows passed into a call.
inline void check_same_on_all_processes(const Plan& plan) {
  std::vector<bool> is_common(plan.tasks.size());
  is_common[plan.root(0)] = true;
  for (int index = 0; index < plan.size(); ++index) {
    const NodeTask& task = plan.tasks[index];
    const Node& node = *task.node;
    if (node.passage == Passage::rows_in || (!is_common[index] && node.active == nullptr)) continue;
    if (node.passage == Passage::rows_out) {
      fail("backward: the loss was computed from gathered rows, which are only this process's; ",
           "with a group, compute the loss inside run()");
    }
    if (node.is_leaf() && bucketed_leaf(task) == nullptr &&
        !static_cast<const AccumulateGrad&>(node).is_replicas_own) {
      fail("backward: the loss depends on a tensor of shape ", node.shape, " that requires a ",
           "gradient but belongs to no wrapper, so the processes would not share its gradient; ",
           "make it a Parameter of a wrapped module");
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (const int source = plan.input(task, i); source >= 0) is_common[source] = true;
    }
  }
}

/// For each reduction: its bucket, the joints before it (-1 if it waits for the end), and its
/// slots.
inline Numbers describe_reductions(const Plan& plan, const std::vector<BucketReduction>& reductions,
                                   const DeviceMesh& mesh) {
  Numbers numbers;
  int collectives = 0;
  int next = 0;
  for (const BucketReduction& reduction : reductions) {
    if (&reduction.bucket->mesh() != &mesh) continue;
    for (; next <= reduction.last_task; next = plan.group_of(next).second) {
      collectives += plan.tasks[next].node->collective != nullptr ? 1 : 0;
    }
    numbers.push_back(reduction.bucket->number());
    numbers.push_back(reduction.sequence_nr != 0 ? collectives : -1);
    numbers.push_back(static_cast<std::int64_t>(reduction.leaves.size()));
    for (const auto& [slot, tasks] : reduction.leaves) numbers.push_back(slot);
  }
  return numbers;
}

/// Processes whose graphs reach the same parameters in the same order keep their plans. Otherwise
/// they reduce, at the end of the pass, whatever any of them reaches.
inline void agree_on_reductions(const Plan& plan, std::vector<BucketReduction>& reductions,
                                const GroupScope& group) {
  const DeviceMesh& mesh = *group.mesh;
  const std::vector<Numbers> all =
      process_rendezvous(*mesh.process_group(), "backward",
                         describe_reductions(plan, reductions, mesh), group.timeout);
  if (std::count(all.begin(), all.end(), all.front()) == std::ssize(all)) return;

  std::map<std::int64_t, BucketReduction> merged;
  std::erase_if(reductions, [&](const BucketReduction& reduction) {
    if (&reduction.bucket->mesh() != &mesh) return false;
    merged[reduction.bucket->number()] =
        BucketReduction{.bucket = reduction.bucket, .leaves = reduction.leaves};
    return true;
  });
  for (const Numbers& theirs : all) {
    for (auto at = theirs.begin(); at != theirs.end(); at += 3 + at[2]) {
      BucketReduction& reduction = merged[at[0]];
      reduction.bucket = mesh.bucket(at[0]);
      if (reduction.bucket == nullptr) {
        fail("backward: another process used a wrapper that this one has destroyed; keep the same ",
             "wrappers on all");
      }
      for (auto slot = at + 3; slot != at + 3 + at[2]; ++slot) {
        reduction.leaves.try_emplace(static_cast<int>(*slot), mesh.size(), -1);
      }
    }
  }
  for (auto& [number, reduction] : merged) reductions.push_back(std::move(reduction));
}

}  // namespace lockstep::detail
