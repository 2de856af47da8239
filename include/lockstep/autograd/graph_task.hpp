#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/primitives.hpp"
#include "lockstep/distributed/process_checks.hpp"

namespace lockstep::detail {

/// Adds a contribution to the gradient of `node` so far.
inline void add_contribution(Var& total, const Node& node, Contribution part) {
  Var term = cast(part.value, node.dtype);
  part.value = {};
  const bool is_in_graph = total.requires_grad() || term.requires_grad();
  if (part.dim >= 0) {
    if (!total.defined()) total = Var(full_array(node.shape, 0, node.dtype, term.device()));
    if (!total.owns_memory_alone()) total = Var(cloned(total.array()));
    const Array place = narrowed(total.array(), part.dim, part.start, term.shape()[part.dim]);
    map_into<math::Add>(place, place, term.array());
  } else if (!total.defined()) {
    total = std::move(term);
  } else if (!is_in_graph && total.owns_memory_alone()) {
    map_into<math::Add>(total.array(), total.array(), term.array());
  } else {
    total = add_gradients(total, transfer(term, total.device()));
  }
}

/// One backward pass. Nodes made outside a call run on the caller's thread; those of a call run on
/// its replicas again, side by side. A replica posts what leaves its own nodes to an outbox, and
/// the outboxes are added up in rank order, so there are no locks and every run gives the same
/// bits.
class GraphTask : public std::enable_shared_from_this<GraphTask> {
 public:
  struct Letter {
    int task;
    Contribution gradient;
  };
  /// One thread's way through the pass.
  struct Lane {
    std::vector<int> tasks{};
    std::vector<Letter> outbox{};
    std::vector<BackwardContext::Input> inputs{};
  };

  GraphTask(Plan route, bool keeps_graph) : plan(std::move(route)), keeps_graph_(keeps_graph) {}

  /// Makes the pass sum the gradients of replicated parameters into their buckets.
  void use_buckets(const GroupScope& group) {
    reductions_ = plan_reductions(plan);
    if (group.mesh != nullptr) agree_on_reductions(plan, reductions_, group);
    if (reductions_.empty()) return;
    for (const BucketReduction& reduction : reductions_) reduction.bucket->prepare();
    first_leaf_ = plan.size();
    while (first_leaf_ > 0 && plan.tasks[first_leaf_ - 1].node->is_leaf()) --first_leaf_;
    destinations_.resize(plan.size() - first_leaf_);
    for (int index = first_leaf_; index < plan.size(); ++index) {
      const AccumulateGrad* leaf = bucketed_leaf(plan.tasks[index]);
      if (leaf == nullptr || plan.tasks[index].contributions != 1) continue;
      if (leaf->bucket->slot(leaf->slot).has_gradient) continue;
      destinations_[index - first_leaf_] = leaf->bucket->gradient(leaf->slot, leaf->rank);
    }
  }
  const std::vector<BucketReduction>& reductions() const { return reductions_; }

  void deliver(int task, Contribution gradient) {
    add_contribution(plan.tasks[task].grad, *plan.tasks[task].node, std::move(gradient));
  }

  /// Runs every task, from outside any replica, and issues every reduction.
  void run() {
    Lane own;
    for (int index = 0; index < plan.size();) {
      const Node& node = *plan.tasks[index].node;
      int end = index + 1;
      if (node.active == nullptr) {
        if (plan.tasks[index].runs) run_task(index, own);
      } else {
        while (end < plan.size() &&
               plan.tasks[end].node->order.sequence_nr == node.order.sequence_nr)
          ++end;
        replay_call(index, end);
      }
      index = end;
    }
    for (BucketReduction& reduction : reductions_) {
      if (reduction.is_done) continue;
      const int ranks = reduction.bucket->mesh().size();
      for (int rank = 0; rank < ranks; ++rank) reduction.set_terms(plan, rank);
      reduction.sum(plan, Overlap::no);
    }
  }

  void run_task(int index, Lane& lane) {
    NodeTask& task = plan.tasks[index];
    Node& node = *task.node;
    Var grad = task.is_target ? task.grad : std::move(task.grad);
    if (!grad.defined() && node.collective != nullptr) {
      grad = Var(full_array(node.shape, 0, node.dtype, node.device));
    }
    describe_inputs(index, lane.inputs);
    if (grad.defined()) differentiate(node, std::move(grad), lane.inputs);
    if (!keeps_graph_) node.release();
    for (std::size_t i = 0; i < lane.inputs.size(); ++i) {
      Contribution gradient = std::move(lane.inputs[i].gradient);
      if (!gradient.value.defined() || !plan.wants_input(task, i)) continue;
      const int source = plan.input(task, i);
      check_gradient(node, *plan.tasks[source].node, gradient);
      widen_into(lane.inputs[i].destination, gradient);
      if (is_at_hand(node, plan.tasks[source])) {
        deliver(source, std::move(gradient));
      } else {
        lane.outbox.push_back({source, std::move(gradient)});
      }
    }
  }

  Plan plan;

 private:
  /// Whether the thread that runs `node` is the only one that can touch the source's gradient now.
  bool is_at_hand(const Node& node, const NodeTask& source) const {
    if (node.active == nullptr || source.node->order.sequence_nr == node.order.sequence_nr)
      return true;
    const AccumulateGrad* leaf = reductions_.empty() ? nullptr : bucketed_leaf(source);
    return leaf != nullptr && runs_beside(node, *leaf);
  }

  void describe_inputs(int index, std::vector<BackwardContext::Input>& inputs) const {
    const NodeTask& task = plan.tasks[index];
    const auto [first, last] = plan.group_of(index);
    inputs.assign(task.node->inputs.size(), {});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      for (int part = first; part < last; ++part) {
        inputs[i].is_needed = inputs[i].is_needed || plan.wants_input(plan.tasks[part], i);
      }
      const int source = plan.input(task, i);
      if (destinations_.empty() || source < first_leaf_) continue;
      const Array& place = destinations_[source - first_leaf_];
      if (place.defined() && place.device() == task.node->device) inputs[i].destination = &place;
    }
  }

  /// A bfloat16 gradient that is widened into its place in a bucket needs no second copy.
  static void widen_into(const Array* destination, Contribution& gradient) {
    if (destination == nullptr || gradient.dim >= 0) return;
    if (gradient.value.dtype() == destination->dtype) return;
    copy_array(*destination, gradient.value.array());
    gradient.value = Var(*destination);
  }

  static void differentiate(Node& node, Var grad, std::vector<BackwardContext::Input>& inputs) {
    const Scoped name(context().composite, node.operation);
    const Scoped module(context().module, node.module.get());
    // A derivative may pass through NaN on its way to a sound result.
    const Scoped quiet(modes().detect_anomaly, false);
    BackwardContext backward(node, std::move(grad), inputs);
    node.derivative->apply(backward);
  }

  static void check_gradient(const Node& node, const Node& source, const Contribution& gradient) {
    const Array& values = gradient.value.array();
    if (gradient.dim < 0 && values.shape != source.shape) {
      fail<ShapeError>("backward: ", node.operation, " gave a gradient of shape ", values.shape,
                       " for an input of shape ", source.shape, "; the two must be equal");
    }
    // A leaf may have been moved since the forward pass, and its gradient then follows it.
    if (values.device() != source.device && (!source.is_leaf() || is_replicated(source))) {
      fail<DeviceError>("backward: ", node.operation, " gave a gradient on ", values.device(),
                        " for an input on ", source.device, "; the two must be equal, so do not ",
                        "wrap a module between its forward and backward passes");
    }
    if (modes().detect_anomaly && has_nan(values)) {
      fail_anomaly(node.operation, "gradient", node.module.get());
    }
  }
  static bool is_replicated(const Node& leaf) {
    return static_cast<const AccumulateGrad&>(leaf).bucket != nullptr;
  }

  /// The tasks [first, last) are those of one call.
  void replay_call(int first, int last) {
    const Node& sample = *plan.tasks[first].node;
    lanes_.assign(sample.active->mesh->size(), {});
    bool has_work = false;
    for (int index = first; index < last; ++index) {
      if (!plan.tasks[index].runs) continue;
      lanes_[plan.tasks[index].node->order.rank].tasks.push_back(index);
      has_work = true;
    }
    if (!has_work) return;
    const auto call = std::make_shared<ParallelApply>(*sample.active, Phase::backward);
    call->run([self = shared_from_this(), sequence_nr = sample.order.sequence_nr](
                  Replica& replica) { self->run_lane(replica, sequence_nr); });
    for (Lane& lane : lanes_) {
      for (Letter& letter : lane.outbox) deliver(letter.task, std::move(letter.gradient));
    }
  }

  void run_lane(Replica& replica, std::uint64_t sequence_nr) {
    const Span span("backward", replica.device, replica.local_rank);
    std::size_t next = 0;
    const auto reduce_what_is_due = [&](int finished_task) {
      for (; next < reductions_.size(); ++next) {
        BucketReduction& reduction = reductions_[next];
        if (reduction.sequence_nr != sequence_nr) continue;
        if (reduction.due_after[replica.local_rank] > finished_task) return;
        meet_to_reduce(replica, reduction);
      }
    };
    Lane& lane = lanes_[replica.local_rank];
    reduce_what_is_due(-1);
    for (const int index : lane.tasks) {
      run_task(index, lane);
      reduce_what_is_due(index);
    }
  }

  void meet_to_reduce(Replica& replica, BucketReduction& reduction) {
    reduction.set_terms(plan, replica.local_rank);
    const auto conclude = [&](std::span<void* const> offers) {
      for (std::size_t rank = 0; rank < offers.size(); ++rank) {
        if (offers[rank] == nullptr) reduction.set_terms(plan, static_cast<int>(rank));
      }
      // A first step allocates and loads kernels, which can block behind a running collective.
      reduction.sum(plan, replica.active->is_familiar ? Overlap::yes : Overlap::no);
    };
    replica.call->rendezvous(replica.local_rank, {"the sum of gradients"}, &reduction, conclude);
    reduction.bucket->mesh().assist(replica.local_rank);
  }

  bool keeps_graph_;
  std::vector<Lane> lanes_;
  std::vector<BucketReduction> reductions_;
  int first_leaf_ = 0;
  std::vector<Array> destinations_;  ///< For each leaf, where its only gradient may be written.
};

}  // namespace lockstep::detail
