#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "lockstep/autograd/anomaly.hpp"
#include "lockstep/autograd/backward_context.hpp"
#include "lockstep/autograd/observer.hpp"
#include "lockstep/replica/void_writes.hpp"

// How an operation adds its node to the graph.
namespace lockstep::detail {

inline bool needs_graph(Vars inputs) {
  if (!modes().record_graph) return false;
  for (const Var& input : inputs) {
    if (input.requires_grad()) return true;
  }
  return false;
}

/// Returns `value` if the gradient of `input` will be asked for, and otherwise an undefined tensor.
/// In a list of saved values, that keeps no memory alive for a gradient that nobody wants.
inline Var if_needed_by(const Var& input, const Var& value) {
  return input.requires_grad() ? value : Var();
}

inline void check_anomaly(const char* operation, const Var& result) {
  if (modes().detect_anomaly && has_nan(result.array())) {
    fail_anomaly(public_name(operation), "result", context().module);
  }
}

inline Order next_order(bool is_collective) {
  if (is_outside_replicas()) return {.sequence_nr = next_sequence_nr()};
  Replica* replica = context().replica;
  const std::uint32_t segment =
      is_collective ? 2 * replica->collectives_made++ + 1 : 2 * replica->collectives_made;
  return {replica->sequence_nr, segment, replica->local_rank, replica->nodes_made++};
}

/// Makes a saved value's memory count as an activation in `memory_summary`. It does not if the
/// value needs no gradient and covers at most half of its storage, because a batch may be a small
/// view of a whole data set that would be in memory without the graph.
inline SavedMark mark_of(const Var& value, bool is_recomputed) {
  const Array& array = value.array();
  if (!value.requires_grad() && 2 * extent_bytes(array) <= array.storage->bytes()) return {};
  return {array.storage, is_recomputed};
}

inline void save_variable(SavedVariable& saved, const Var& value, std::span<const Var> results) {
  if (!value.defined()) return;
  saved.array = value.array();
  saved.version = saved.array.storage->version();
  saved.mark = mark_of(value, context().replay != nullptr);
  saved.edge = value.edge();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (value.identity() != results[i].identity()) continue;
    saved.is_result = true;
    saved.edge.output = static_cast<int>(i);
  }
}

inline void attach_node(const char* operation, std::span<const Var> results, Vars inputs,
                        Vars saved, std::unique_ptr<const Derivative> derivative,
                        CollectiveNode* collective) {
  const Context& here = context();
  std::shared_ptr<Node> node = collective != nullptr
                                   ? collective->parts[here.replica->local_rank].share()
                                   : std::make_shared<Node>();
  node->operation = public_name(operation);
  if (!is_outside_replicas()) node->active = here.replica->active;
  if (here.module != nullptr) node->module = std::make_unique<const std::string>(*here.module);
  node->last_abort = last_known_abort(results.front().device());
  node->derivative = std::move(derivative);
  node->inputs.reserve(inputs.size());
  for (const Var& input : inputs) node->inputs.push_back(input.edge());
  node->saved.reserve(saved.size());
  for (const Var& value : saved) save_variable(node->saved.emplace_back(), value, results);
  if (RecomputeObserver* run = recompute_observer()) run->on_node(node);
  // A view may have got a new node just now, and this one must come after it.
  node->order = next_order(collective != nullptr);
  int output = 0;
  for (const Var& result : results) {
    ResultInfo& info = output == 0 ? node->first_result : node->further_results.emplace_back();
    info.shape = result.shape();
    info.dtype = result.dtype();
    info.device = result.device();
    result->output = output++;
    result->requires_grad = true;
  }
  // The first result takes this reference, which saves the usual node two atomic operations.
  for (const Var& result : results.subspan(1)) result->node = node;
  results.front()->node = std::move(node);
}

template <class Function>
std::unique_ptr<const Derivative> derivative_from(Function function) {
  struct Wrapped final : Derivative {
    explicit Wrapped(Function f) : function(std::move(f)) {}
    void apply(BackwardContext& backward) const override { function(backward); }
    Function function;
  };
  return std::unique_ptr<const Derivative>(new Wrapped(std::move(function)));
}

/// Ends a differentiable operation: puts the fresh `result` in the graph, if any input is in it.
/// `saved` may include the result, and both lists may include undefined tensors.
/// `derivative(BackwardContext&)` must capture no tensor, since a captured one would escape the
/// check for writes in place and could keep the graph alive.
template <class Function>
void record(const char* operation, const Var& result, Vars inputs, Vars saved,
            Function derivative) {
  check_anomaly(operation, result);
  observe_result(operation, result, inputs, saved);
  if (!needs_graph(inputs) || !is_floating(result.dtype())) return;
  attach_node(operation, {&result, 1}, inputs, saved, derivative_from(std::move(derivative)),
              nullptr);
}

/// Does as `record` for an operation with several floating-point results on one device. The
/// derivative runs once, with the gradients of all results, and with zeros for one that was not
/// used.
template <class Function>
void record_results(const char* operation, Vars results, Vars inputs, Vars saved,
                    Function derivative) {
  for (const Var& result : results) {
    check_anomaly(operation, result);
    observe_result(operation, result, inputs, saved);
  }
  if (!needs_graph(inputs)) return;
  attach_node(operation, results, inputs, saved, derivative_from(std::move(derivative)), nullptr);
}

/// Does as `record` for an operation that used a collective, from which it got `collective`. If one
/// replica's derivative runs, all do, with zeros where no gradient came. So the derivative may use
/// collectives too.
template <class Function>
void record_collective(const char* operation, const std::shared_ptr<CollectiveNode>& collective,
                       const Var& result, Vars inputs, Vars saved, Function derivative) {
  if (collective == nullptr) return record(operation, result, inputs, saved, std::move(derivative));
  check_anomaly(operation, result);
  observe_result(operation, result, inputs, saved);
  attach_node(operation, {&result, 1}, inputs, saved, derivative_from(std::move(derivative)),
              collective.get());
}

/// While it lives, operations are inner steps of `operation`: they bear its name, and no sharding
/// rule applies to them. The composite operation derives its result's sharding beforehand, and sets
/// it with `with_sharding`.
class [[nodiscard]] Composite : Scoped<const char*> {
 public:
  explicit Composite(const char* operation) : Scoped(context().composite, public_name(operation)) {}
};

}  // namespace lockstep::detail
