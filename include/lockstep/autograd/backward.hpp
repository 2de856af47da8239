#pragma once

#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "lockstep/autograd/pass.hpp"

namespace lockstep {

struct BackwardOptions {
  bool retain_graph = false;  ///< Keeps the graph for a further backward.
};

namespace detail {

/// `given`, checked, or else 1 for a single number.
inline Var seed_for(const char* operation, const Var& y, const Var& given) {
  if (!given.defined()) {
    if (y.numel() != 1) {
      fail<ShapeError>(operation, ": a tensor of shape ", y.shape(), " is not a single number; ",
                       "reduce it with sum or mean, or pass a gradient of its shape");
    }
    return Var(full_array(y.shape(), 1, y.dtype(), y.device()));
  }
  if (given.shape() != y.shape()) {
    fail<ShapeError>(operation, ": the gradient has shape ", given.shape(), " but the tensor has ",
                     y.shape(), "; the two must be equal");
  }
  if (given.device() != y.device()) {
    fail<DeviceError>(operation, ": the gradient is on ", given.device(), " but the tensor is on ",
                      y.device(), "; move it with to()");
  }
  return modes().record_graph ? given : Var(given.array());
}

[[noreturn]] inline void fail_no_graph(const char* operation) {
  fail(operation, ": the tensor has no graph; it was computed under NoGrad, after detach(), or ",
       "from tensors and parameters of which none has requires_grad(true)");
}

/// Reads the devices' fault flags once for each place, and adds them to the gradients' vetoes.
class Vetoes {
 public:
  void apply_to(Leaf& leaf) {
    if (!queue_of(leaf.device).defers_faults()) return;
    const Flags& fresh = leaf.bucket != nullptr ? of_team(*leaf.bucket) : of_device(leaf.device);
    Flags& veto = health_of(leaf).veto;
    // The copies of a parameter share one health.
    if (!seen_.insert(&veto).second) return;
    if (veto == nullptr || veto->front().device() != fresh->front().device()) {
      veto = fresh;
      return;
    }
    Flags& sum = sums_[{veto, fresh}];
    if (sum == nullptr) sum = added(*veto, *fresh);
    veto = sum;
  }

 private:
  using Flags = std::shared_ptr<const std::vector<Array>>;

  static Array read_flag(Device device) {
    Array flag = empty_array({}, DType::float32, device);
    flag.queue().read_fault(flag.as<float>());
    return flag;
  }

  const Flags& of_device(Device device) {
    Flags& flags = by_device_[device];
    if (flags == nullptr) flags = std::make_shared<std::vector<Array>>(1, read_flag(device));
    return flags;
  }

  const Flags& of_team(const Bucket& bucket) {
    Flags& flags = by_team_[&bucket.team()];
    if (flags != nullptr) return flags;
    std::vector<Array> each;
    for (const Device device : bucket.team().devices()) each.push_back(read_flag(device));
    bucket.team().all_reduce(each, Overlap::no, bucket.timeout());
    return flags = std::make_shared<std::vector<Array>>(std::move(each));
  }

  static Flags added(const std::vector<Array>& earlier, const std::vector<Array>& fresh) {
    auto sums = std::make_shared<std::vector<Array>>();
    for (std::size_t rank = 0; rank < fresh.size(); ++rank) {
      sums->push_back(cloned(fresh[rank]));
      if (rank < earlier.size()) map_into<math::Add>(sums->back(), fresh[rank], earlier[rank]);
    }
    return sums;
  }

  std::set<const Flags*> seen_;
  std::map<Device, Flags> by_device_;
  std::map<const Team*, Flags> by_team_;
  std::map<std::pair<Flags, Flags>, Flags> sums_;
};

inline std::vector<Task*> leaf_tasks(Plan& plan) {
  std::vector<Task*> leaves;
  for (int index = plan.size() - 1; index >= 0 && plan.tasks[index].node->is_leaf(); --index) {
    leaves.push_back(&plan.tasks[index]);
  }
  return leaves;
}

inline Leaf& leaf_of(const Task* task) { return static_cast<Leaf&>(*task->node); }

inline void check_not_orphaned(const char* operation, const std::vector<Task*>& leaves) {
  for (const Task* task : leaves) {
    if (!leaf_of(task).is_orphan) continue;
    fail(operation, ": the graph uses replicas of a DataParallel that has since been destroyed or ",
         "unwrapped; keep the wrapper until backward has run");
  }
}

inline void join_reductions(const Pass& pass) {
  const Team* joined = nullptr;
  for (const Reduction& reduction : pass.reductions()) {
    Team& team = reduction.bucket->team();
    if (std::exchange(joined, &team) != &team) team.join();
  }
}

inline void store_gradients(const std::vector<Task*>& leaves) {
  Vetoes vetoes;
  for (Task* task : leaves) {
    Leaf& leaf = leaf_of(task);
    if (leaf.bucket == nullptr && task->grad.defined()) {
      accumulate_gradient(leaf, std::exchange(task->grad, {}));
    }
    vetoes.apply_to(leaf);
  }
}

/// Adds the gradient of `y` to every leaf that it depends on.
inline void backward(const Var& y, const Var& gradient, const BackwardOptions& options) {
  refuse_inside_replica("backward",
                        "return the loss and call backward() on the result, or use grad()");
  if (y->node == nullptr || !y.requires_grad()) fail_no_graph("backward");
  const NoGrad no_grad;
  const Var seed = seed_for("backward", y, gradient);
  const auto pass = std::make_shared<Pass>(Plan({y.edge()}, {}), options.retain_graph);
  const std::vector<Task*> leaves = leaf_tasks(pass->plan);
  try {
    pass->plan.check_not_freed("backward");
    check_not_orphaned("backward", leaves);
    pass->use_buckets();
    pass->deliver(pass->plan.root(0), {seed});
    pass->run();
    join_reductions(*pass);
    store_gradients(leaves);
  } catch (...) {
    for (const Task* task : leaves) health_of(leaf_of(task)).is_spoiled = true;
    try {
      join_reductions(*pass);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error says more.
    }
    throw;
  }
}

}  // namespace detail
}  // namespace lockstep
