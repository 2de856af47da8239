#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph_task.hpp"
#include "lockstep/autograd/options.hpp"
#include "lockstep/autograd/skip_flags.hpp"

namespace lockstep::detail {

/// `given` weights the elements of `y`. Only a single number can do without.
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

inline Var constant_like(const Var& y, Scalar value) {
  return Var(full_array(y.shape(), value, y.dtype(), y.device()));
}

inline Var seed_for(const Var& y, const Var& given) {
  if (!given.defined()) return constant_like(y, 1);
  return modes().record_graph ? given : Var(given.array());
}

[[noreturn]] inline void fail_no_graph(const char* operation) {
  fail(operation, ": the tensor has no graph; it was computed under NoGrad, after detach(), or ",
       "from tensors and parameters of which none has requires_grad(true)");
}

inline std::vector<NodeTask*> leaf_tasks(Plan& plan) {
  std::vector<NodeTask*> leaves;
  for (int index = plan.size() - 1; index >= 0 && plan.tasks[index].node->is_leaf(); --index) {
    leaves.push_back(&plan.tasks[index]);
  }
  return leaves;
}

inline AccumulateGrad& leaf_of(const NodeTask* task) {
  return static_cast<AccumulateGrad&>(*task->node);
}

inline void check_not_orphaned(const char* operation, const std::vector<NodeTask*>& leaves) {
  for (const NodeTask* task : leaves) {
    if (!leaf_of(task).is_orphan) continue;
    fail(operation, ": the graph uses replicas of a DataParallel that has since been destroyed or ",
         "unwrapped; keep the wrapper until backward has run");
  }
}

inline void join_reductions(const GraphTask& pass) {
  const DeviceMesh* joined = nullptr;
  for (const BucketReduction& reduction : pass.reductions()) {
    DeviceMesh& mesh = reduction.bucket->mesh();
    if (std::exchange(joined, &mesh) != &mesh) mesh.wait();
  }
}

inline void store_gradients(const GraphTask& pass, const std::vector<NodeTask*>& leaves,
                            AbortNumber last_abort) {
  SkipFlags skip_flags(last_abort);
  for (const BucketReduction& reduction : pass.reductions()) {
    GradBucket& bucket = *reduction.bucket;
    for (const auto& [slot, tasks] : reduction.leaves) {
      skip_flags.apply(bucket.slot(slot).health, bucket);
    }
  }
  for (NodeTask* task : leaves) {
    AccumulateGrad& leaf = leaf_of(task);
    if (leaf.bucket != nullptr || !task->grad.defined()) continue;
    accumulate_gradient(leaf, std::exchange(task->grad, {}));
    skip_flags.apply(leaf.health, leaf.device);
  }
}

/// After a failure, some gradients may be whole, some half summed and some missing.
inline void spoil_gradients(const GraphTask& pass, const std::vector<NodeTask*>& leaves) {
  for (const NodeTask* task : leaves) health_of(leaf_of(task)).is_spoiled = true;
  for (const BucketReduction& reduction : pass.reductions()) {
    for (const auto& [slot, tasks] : reduction.leaves) {
      reduction.bucket->slot(slot).health.is_spoiled = true;
    }
  }
  try {
    join_reductions(pass);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error says more.
  }
}

/// Adds the gradient of `y` to every leaf that it depends on.
LOCKSTEP_ENTRY void backward(const Var& y, const Var& gradient, const BackwardOptions& options) {
  refuse_inside_replica("backward",
                        "return the loss and call backward() on the result, or use grad()");
  if (y->node == nullptr || !y.requires_grad()) fail_no_graph("backward");
  const Span span("backward", y.device(), caller_row);
  const NoGrad no_grad;
  const AbortNumber last_abort = latest_abort();
  const auto pass = std::make_shared<GraphTask>(Plan({y.edge()}, {}), options.retain_graph);
  const std::vector<NodeTask*> leaves = leaf_tasks(pass->plan);
  const GroupScope group = group_of(pass->plan);
  check_seed("backward", y, gradient);
  try {
    pass->plan.check_not_freed("backward");
    pass->plan.check_not_aborted();
    check_not_orphaned("backward", leaves);
    if (group.mesh != nullptr) check_same_on_all_processes(pass->plan);
    const bool is_seeded = group.mesh == nullptr || group.mesh->rank_offset() == 0;
    pass->deliver(pass->plan.root(0), {is_seeded ? seed_for(y, gradient) : constant_like(y, 0)});
    pass->use_buckets(group);
    pass->run();
    join_reductions(*pass);
    store_gradients(*pass, leaves, last_abort);
    if (group.mesh != nullptr)
      group.mesh->process_rendezvous("the end of backward", {}, group.timeout);
  } catch (...) {
    spoil_gradients(*pass, leaves);
    report_failure(group.process_group(), group.timeout);
    throw;
  }
}

}  // namespace lockstep::detail
