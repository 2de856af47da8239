#pragma once

#include <cstddef>
#include <vector>

#include "lockstep/autograd/plan.hpp"
#include "lockstep/distributed/bucket_sink.hpp"

// What `backward` and `grad` check before they run a graph.
namespace lockstep::detail {

/// `given` is the gradient that the pass starts from. Only a single number can do without one.
inline void check_seed(const char* operation, const Var& y, const Var& given) {
  if (!given.defined()) {
    if (y.numel() == 1) return;
    fail<ShapeError>(operation, ": a tensor of shape ", y.shape(), " is not a single number; ",
                     "reduce it with sum or mean, or pass a gradient of its shape");
  }
  if (given.shape() != y.shape()) {
    fail<ShapeError>(operation, ": the gradient has shape ", given.shape(), " but the tensor has ",
                     y.shape(), "; the two must be equal");
  }
  if (given.device() != y.device()) {
    fail<DeviceError>(operation, ": the gradient is on ", given.device(), " but the tensor is on ",
                      y.device(), "; move it with to()");
  }
}

[[noreturn]] inline void fail_no_graph(const char* operation) {
  fail(operation, ": the tensor has no graph; it was computed under NoGrad, after detach(), or ",
       "from tensors and parameters of which none has requires_grad(true)");
}

inline void check_not_orphaned(const char* operation, const Plan& plan) {
  for (int task = plan.first_leaf(); task < plan.size(); ++task) {
    if (!plan.leaf(task).is_orphan) continue;
    fail(operation, ": the graph uses replicas of a DataParallel that has since been destroyed or ",
         "unwrapped; keep the wrapper until backward has run");
  }
}

/// Returns the graph's one group that spans processes, or a default group if it has none.
inline ReplicaGroup group_across_processes(const Plan& plan) {
  ReplicaGroup found;
  const auto consider = [&](const ReplicaGroup& group) {
    if (!group.spans_processes()) return;
    if (found.spans_processes() && !found.has_same_replicas(group)) {
      fail("backward: the graph spans wrappers with different devices or groups; across ",
           "processes, give them all the same");
    }
    found = group;
  };
  for (const NodeTask& task : plan.tasks) {
    if (const auto& active = task.node->active) consider({*active->mesh, active->timeout});
    if (const BucketSink* sink = bucket_sink_of(*task.node)) consider(sink->bucket->group());
  }
  return found;
}

/// Across processes, the loss is one value that all of them hold, and only the first seeds it. So
/// it may depend on a process's own tensors only through the arguments that were scattered.
inline void check_same_on_all_processes(const Plan& plan) {
  std::vector<bool> must_be_replicated(plan.tasks.size());
  must_be_replicated[plan.root(0).task] = true;
  for (int index = 0; index < plan.size(); ++index) {
    const NodeTask& task = plan.tasks[index];
    const Node& node = *task.node;
    if (node.boundary == Boundary::scatter) continue;
    if (!must_be_replicated[index] && node.active == nullptr) continue;
    if (node.boundary == Boundary::gather) {
      fail("backward: the loss was computed from gathered rows, which are only this process's; ",
           "with a group, compute the loss inside run()");
    }
    if (node.is_leaf() && bucket_sink_of(node) == nullptr && !plan.leaf(index).is_made_in_replica) {
      fail("backward: the loss depends on a tensor of shape ", node.result().shape, " that ",
           "requires a gradient but belongs to no wrapper, so the processes would not share its ",
           "gradient; make it a Parameter of a wrapped module");
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (const int source = plan.input(task, i).task; source >= 0)
        must_be_replicated[source] = true;
    }
  }
}

}  // namespace lockstep::detail
