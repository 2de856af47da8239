#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/destinations.hpp"
#include "lockstep/autograd/gradient_sum.hpp"
#include "lockstep/autograd/held_gradient.hpp"
#include "lockstep/autograd/plan.hpp"
#include "lockstep/autograd/skip_flags.hpp"
#include "lockstep/replica/parallel_apply.hpp"

namespace lockstep::detail {

inline Var constant_like(const Var& y, Scalar value) {
  return Var(full_array(y.shape(), value, y.dtype(), y.device()));
}

/// Returns the gradient that a pass starts from: the user's own, or ones if that is undefined.
inline Var seed_for(const Var& y, const Var& given) {
  if (!given.defined()) return constant_like(y, 1);
  return modes().record_graph ? given : Var(given.array());
}

/// Lets a higher layer act during a backward pass. The defaults do nothing.
class GraphTaskHooks {
 public:
  virtual ~GraphTaskHooks() = default;

  /// Runs on the caller's thread before any node, and before the sinks are asked for memory.
  virtual void on_planned(Plan& /*plan*/) {}
  /// Whether the replica that runs `producer` is the only one that adds to the gradient of `leaf`.
  /// It then adds at once, so `after_node` finds the gradient complete.
  virtual bool is_only_producer(const Node& /*producer*/, const Node& /*leaf*/) const {
    return false;
  }
  /// Runs on a replica's thread after each of its tasks, and with `task` -1 before the first.
  /// `sequence_nr` is that of the parallel apply that recorded the nodes.
  virtual void after_node(Plan& /*plan*/, Replica& /*replica*/, std::uint64_t /*sequence_nr*/,
                          int /*task*/) {}
  /// Runs on the caller's thread after all nodes. The leaves' gradients that it leaves in the plan
  /// go to their sinks next.
  virtual void on_finished(Plan& /*plan*/, SkipFlags& /*flags*/) {}
  /// Runs on the caller's thread after any failure. It must not throw.
  virtual void on_failed() {}
};

/// One backward pass. Its `Plan` lists the nodes in the order in which they run, and holds the
/// gradients that are on their way between them. A task is known by its index in that list.
///
/// Nodes that were made outside a replica run on the caller's thread. Those that a parallel apply
/// recorded run in a new parallel apply, each on the replica that made it. A gradient that leaves a
/// replica's own nodes waits in that replica's outbox, and the caller adds the outboxes in rank
/// order afterwards. So the pass needs no lock, and every run gives the same bits.
///
/// The replicas' threads share ownership of the task, since the caller may give up on one that
/// stalls.
class GraphTask : public std::enable_shared_from_this<GraphTask> {
 public:
  struct PendingGradient {
    Plan::Link to;
    Contribution gradient;
  };
  /// What one thread uses. The last two lists are kept only to save allocations.
  struct ThreadState {
    std::vector<int> tasks{};
    std::vector<PendingGradient> outbox{};
    std::vector<Var> grads{};
    std::vector<BackwardContext::Input> inputs{};
  };

  GraphTask(Plan nodes, bool keeps_graph,
            std::unique_ptr<GraphTaskHooks> hooks = std::make_unique<GraphTaskHooks>())
      : plan(std::move(nodes)), keeps_graph_(keeps_graph), hooks_(std::move(hooks)) {}

  /// Adds to the gradient of a node's result. A pass starts with such a gradient for its root.
  void deliver(Plan::Link to, Contribution gradient) {
    InputBuffer& buffer = plan.buffer(to);
    const NodeTask& task = plan.tasks[to.task];
    const ResultInfo& info = task.node->result(to.output);
    // Higher layers read the targets' buffers, so nothing is held back from those.
    if (buffer.contributions > 1 && !task.is_target) {
      if (try_hold(buffer, *task.node, info, gradient)) return;
      add_held(buffer, info);
    }
    if (destinations_.try_add(to.task, buffer.grad, gradient)) return;
    add_to(buffer, info, std::move(gradient));
    if (task.node->is_leaf() && buffer.grad.defined() && buffer.grad.owns_memory_alone()) {
      buffer.grad.array().storage->account().set_purpose(Purpose::gradient);
    }
  }

  /// Runs every task, and hands each leaf's gradient to its sink. This is `backward`.
  void run_and_accumulate() {
    hooks_->on_planned(plan);
    destinations_ = Destinations(plan);
    pass_undos_on();
    for (int task = plan.first_leaf(); task < plan.size(); ++task) {
      plan.leaf(task).sink().health().note_backward();
    }
    run();
    hooks_->on_finished(plan, skip_flags_);
    for (int task = plan.size() - 1; task >= plan.first_leaf(); --task) {
      const Var gradient = std::move(plan.buffer({task}).grad);
      if (!gradient.defined()) continue;
      GradientSink& sink = plan.leaf(task).sink();
      sink.accumulate(gradient.array(), gradient.owns_memory_alone());
      skip_flags_.attach(sink.health(), plan.leaf(task).result().device);
    }
  }

  /// Call after a failure, when some gradients may be whole and others partial or missing.
  /// Optimizers then refuse them all.
  void spoil_gradients() {
    for (int task = plan.first_leaf(); task < plan.size(); ++task) {
      plan.leaf(task).sink().health().is_spoiled = true;
    }
    hooks_->on_failed();
  }

  /// Runs every task, from outside any replica, and leaves the targets' gradients in the plan.
  void run() {
    ThreadState own;
    for (int first = 0, last = 0; first < plan.size(); first = last) {
      const Node& node = *plan.tasks[first].node;
      last = first + 1;
      if (node.active == nullptr) {
        if (plan.tasks[first].runs) run_task(first, own);
        continue;
      }
      while (last < plan.size() && is_same_apply(*plan.tasks[last].node, node)) ++last;
      run_on_replicas(first, last);
    }
  }

  /// Runs one node's derivative, and passes the gradients on to the nodes that made its inputs.
  void run_task(int index, ThreadState& thread) {
    const NodeTask& task = plan.tasks[index];
    Node& node = *task.node;
    describe_inputs(index, thread.inputs);
    if (node.adds_to_gradient) offer_gradient_so_far(task, thread.inputs[0]);
    if (take_gradients(index, thread.grads)) differentiate(node, thread);
    thread.grads.clear();
    if (!keeps_graph_) node.release();
    for (const SavedVariable& value : node.saved) {
      if (value.source != nullptr) value.source->after_use();
    }
    for (std::size_t i = 0; i < thread.inputs.size(); ++i) {
      Contribution gradient = std::move(thread.inputs[i].gradient);
      if (!gradient.value.defined() || !plan.wants_input(task, i)) continue;
      const Plan::Link to = plan.input(task, i);
      const Node& source = *plan.tasks[to.task].node;
      check_gradient(node, source, to.output, gradient);
      widen_into(thread.inputs[i].destination, gradient);
      if (may_add_at_once(node, source)) {
        deliver(to, std::move(gradient));
      } else {
        thread.outbox.push_back({to, std::move(gradient)});
      }
    }
  }

  Plan plan;

 private:
  static bool is_same_apply(const Node& a, const Node& b) {
    return a.order.sequence_nr == b.order.sequence_nr;
  }

  /// Whether the thread that runs `node` is the only one that can now be using the gradient of
  /// `source`, which made one of its inputs.
  bool may_add_at_once(const Node& node, const Node& source) const {
    return node.active == nullptr || is_same_apply(source, node) ||
           hooks_->is_only_producer(node, source);
  }

  /// Whether input `i` of a task gives a leaf its first term, which a kernel may write straight
  /// into the sink's memory. A tied weight then needs no second array while the pass runs.
  bool gives_first_term(const NodeTask& task, std::size_t i) {
    const Plan::Link to = plan.input(task, i);
    if (plan.buffer(to).contributions == 1) return true;
    for (std::size_t other = 0; other < task.node->inputs.size(); ++other) {
      if (other != i && plan.input(task, other).task == to.task) return false;
    }
    return hooks_->is_only_producer(*task.node, plan.leaf(to.task)) && !modes().record_graph &&
           !plan.buffer(to).grad.defined();
  }

  /// Adds the nodes' undos to every leaf's gradient. Leaves that shared a list go on sharing one.
  void pass_undos_on() const {
    UndoList own;
    for (const NodeTask& task : plan.tasks) {
      if (task.node->undo != nullptr) own.push_back(task.node->undo);
    }
    if (own.empty()) return;
    std::map<std::shared_ptr<const UndoList>, std::shared_ptr<const UndoList>> extended;
    for (int task = plan.first_leaf(); task < plan.size(); ++task) {
      std::shared_ptr<const UndoList>& undos = plan.leaf(task).sink().health().undos;
      std::shared_ptr<const UndoList>& both = extended[undos];
      if (both == nullptr) {
        UndoList all = own;
        if (undos != nullptr) all.insert(all.end(), undos->begin(), undos->end());
        keep_earliest(all);
        both = std::make_shared<const UndoList>(std::move(all));
        extended[both] = both;  // The copies of a replicated parameter have one health.
      }
      undos = both;
    }
  }

  /// Moves the gradients of a node's results to `grads`, with zeros for any that are missing.
  /// Returns false if all are missing, unless the node is part of a collective that other replicas
  /// will run.
  bool take_gradients(int index, std::vector<Var>& grads) {
    const NodeTask& task = plan.tasks[index];
    const Node& node = *task.node;
    for (int output = 0; output < node.result_count(); ++output) {
      InputBuffer& buffer = plan.buffer({index, output});
      // A held term stays apart, as the derivative's addend, only if another term has arrived and
      // no graph is being recorded.
      if (!buffer.grad.defined() || modes().record_graph) add_held(buffer, node.result(output));
      grads.push_back(task.is_target ? buffer.grad : std::move(buffer.grad));
      if (buffer.held.value.defined()) grads.push_back(std::move(buffer.held.value));
    }
    if (node.collective == nullptr && std::ranges::none_of(grads, &Var::defined)) return false;
    for (int output = 0; output < node.result_count(); ++output) {
      const auto& [shape, dtype, device] = node.result(output);
      if (!grads[output].defined()) grads[output] = Var(full_array(shape, 0, dtype, device));
      if (grads[output].dtype() != dtype) grads[output] = cast(grads[output], dtype);
    }
    return true;
  }

  void describe_inputs(int index, std::vector<BackwardContext::Input>& inputs) {
    const NodeTask& task = plan.tasks[index];
    const bool is_collective = task.node->collective != nullptr;
    const std::uint32_t needed = is_collective ? plan.needed_by_any_part(index) : 0;
    inputs.assign(task.node->inputs.size(), {});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].is_needed = is_collective ? (needed >> i & 1U) != 0 : plan.wants_input(task, i);
      const Array* place = destinations_.find(plan.input(task, i).task);
      if (place != nullptr && place->device() == task.node->result().device &&
          gives_first_term(task, i)) {
        inputs[i].destination = place;
      }
    }
  }

  /// Lets a derivative add to the terms that its first input's gradient has got so far.
  void offer_gradient_so_far(const NodeTask& task, BackwardContext::Input& input) {
    if (!plan.wants_input(task, 0)) return;
    const Plan::Link to = plan.input(task, 0);
    const Node& source = *plan.tasks[to.task].node;
    if (!may_add_at_once(*task.node, source)) return;
    InputBuffer& buffer = plan.buffer(to);
    // A leaf's gradient is always summed in the wide type. Any other may be in reduced precision,
    // where each addition rounds, so it is offered only if it has two terms and is rounded once.
    if (!source.is_leaf() && buffer.contributions != 2) return;
    if (!buffer.grad.defined() || buffer.grad.device() != task.node->result().device) return;
    input.so_far = &buffer.grad;
    input.may_overwrite_so_far =
        buffer.grad.owns_memory_alone() || destinations_.holds(to.task, buffer.grad);
  }

  void differentiate(Node& node, ThreadState& thread) const {
    const Scoped name(context().composite, node.operation);
    const Scoped module(context().module, node.module.get());
    // A derivative may pass through NaN on its way to a sound result.
    const Scoped quiet(modes().detect_anomaly, false);
    BackwardContext backward(node, thread.grads, thread.inputs, keeps_graph_);
    // This is the function that the operation gave to `record`. It reads its results' gradients and
    // its saved values from `backward`, and sets the gradient of each input that needs one. Where
    // an input has a `destination`, its kernel may write the gradient there.
    node.derivative->apply(backward);
  }

  static void check_gradient(const Node& node, const Node& source, int output,
                             const Contribution& gradient) {
    const Array& values = gradient.value.array();
    const ResultInfo& input = source.result(output);
    if (gradient.dim < 0 && values.shape != input.shape) {
      fail<ShapeError>("backward: ", node.operation, " gave a gradient of shape ", values.shape,
                       " for an input of shape ", input.shape, "; the two must be equal");
    }
    // A leaf may have been moved since the forward pass. If it is its own sink, the gradient
    // follows.
    const bool may_move =
        source.is_leaf() && static_cast<const AccumulateGrad&>(source).external_sink == nullptr;
    if (values.device() != input.device && !may_move) {
      fail<DeviceError>("backward: ", node.operation, " gave a gradient on ", values.device(),
                        " for an input on ", input.device, "; the two must be equal, so do not ",
                        "wrap a module between its forward and backward passes");
    }
    if (modes().detect_anomaly && has_nan(values)) {
      fail_anomaly(node.operation, "gradient", node.module.get());
    }
  }

  /// Runs the tasks [first, last), which one parallel apply recorded, on that one's replicas.
  void run_on_replicas(int first, int last) {
    const Node& sample = *plan.tasks[first].node;
    threads_.assign(sample.active->mesh->size(), {});
    bool has_work = false;
    for (int index = first; index < last; ++index) {
      if (!plan.tasks[index].runs) continue;
      threads_[plan.tasks[index].node->order.rank].tasks.push_back(index);
      has_work = true;
    }
    if (!has_work) return;
    std::make_shared<ParallelApply>(*sample.active, Phase::backward)
        ->run([self = shared_from_this(), number = sample.order.sequence_nr](Replica& replica) {
          self->run_replica(replica, number);
        });
    for (ThreadState& thread : threads_) {
      for (auto& [to, gradient] : thread.outbox) deliver(to, std::move(gradient));
    }
  }

  void run_replica(Replica& replica, std::uint64_t sequence_nr) {
    const Span span("backward", replica.device, replica.local_rank);
    ThreadState& thread = threads_[replica.local_rank];
    hooks_->after_node(plan, replica, sequence_nr, -1);
    for (const int index : thread.tasks) {
      run_task(index, thread);
      hooks_->after_node(plan, replica, sequence_nr, index);
    }
  }

  bool keeps_graph_;
  std::unique_ptr<GraphTaskHooks> hooks_;
  SkipFlags skip_flags_;
  std::vector<ThreadState> threads_;  ///< By local rank.
  Destinations destinations_;
};

}  // namespace lockstep::detail
