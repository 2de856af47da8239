#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/anomaly.hpp"
#include "lockstep/autograd/var.hpp"
#include "lockstep/replica/void_writes.hpp"

namespace lockstep::detail {

/// A gradient for one input: for all of it, or for the stretch from `start` along `dim`.
struct Contribution {
  Var value{};
  int dim = -1;
  std::int64_t start = 0;
};

/// What an operation's derivative works with. Inputs and saved values are numbered as they were
/// given to `record`.
class BackwardContext {
 public:
  struct Input {
    bool is_needed = false;
    const Array* destination = nullptr;
    Contribution gradient{};
  };

  BackwardContext(Node& node, Var grad, std::vector<Input>& inputs)
      : node_(node), grad_(std::move(grad)), inputs_(inputs) {}

  /// The gradient of the result, with its shape, type and device, and any strides.
  const Var& grad() const { return grad_; }
  /// For the last use of `grad`, which may then work in its memory.
  Var take_grad() { return std::move(grad_); }
  /// In a joint node this is the same on all replicas, so it can decide on a collective.
  bool needs(int input) const { return inputs_[input].is_needed; }
  /// Whether the gradients will be differentiated in turn, and so must come from recorded
  /// operations and not from a fused kernel.
  static bool creates_graph() { return modes().record_graph; }

  /// Throws if the value has been written since. Undefined if it was undefined.
  Var saved(int index) const {
    const SavedVariable& kept = node_.saved[index];
    if (!kept.array.defined()) return {};
    if (kept.array.storage->version() != kept.version) fail_changed(kept.array);
    Var value(kept.array);
    if (creates_graph()) {
      value->node = kept.is_result ? node_.share() : kept.edge;
      value->requires_grad = value->node != nullptr;
    }
    return value;
  }

  /// `gradient` has the input's shape and device, and any floating type.
  void set(int input, Var gradient) { inputs_[input].gradient = {std::move(gradient)}; }
  /// Like `set` with zeros around `gradient`, but without making them. Not under `creates_graph`.
  void set_stretch(int input, Var gradient, int dim, std::int64_t start) {
    inputs_[input].gradient = {std::move(gradient), dim, start};
  }

  /// Memory for a kernel to write an input's gradient to, before `set`: the parameter's place in
  /// its bucket if that has this layout and type, which saves a copy.
  Array memory_for(int input, const Shape& shape, const Shape& strides, DType dtype) const {
    const Array* place = inputs_[input].destination;
    if (place == nullptr || place->dtype != dtype || !has_strides(*place, strides)) {
      return empty_array(shape, strides, dtype, node_.device);
    }
    return with_strides(*place, strides);
  }

 private:
  [[noreturn]] LOCKSTEP_COLD void fail_changed(const Array& value) const {
    const std::string& label = value.storage->label;
    fail("backward: ", label.empty() ? "a tensor" : "'" + label + "'", " of shape ", value.shape,
         ", which ", node_.operation, " saved, has since been changed in place; call backward ",
         "before the optimizer's step or any other write, or compute the loss again");
  }

  Node& node_;
  Var grad_;
  std::vector<Input>& inputs_;
};

inline bool needs_graph(Vars inputs) {
  if (!modes().record_graph) return false;
  for (const Var& input : inputs) {
    if (input.requires_grad()) return true;
  }
  return false;
}

/// For a list of saved values: `value` only if the gradient of `input` will be asked for.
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
  const std::uint32_t step =
      is_collective ? 2 * replica->collectives_made++ + 1 : 2 * replica->collectives_made;
  return {replica->sequence_nr, step, replica->local_rank, replica->nodes_made++};
}

inline void attach_node(const char* operation, const Var& result, Vars inputs, Vars saved,
                        std::unique_ptr<const Derivative> derivative, CollectiveNode* collective) {
  const Context& here = context();
  Edge node = collective != nullptr ? collective->parts[here.replica->local_rank].share()
                                    : std::make_shared<Node>();
  node->operation = public_name(operation);
  node->order = next_order(collective != nullptr);
  if (!is_outside_replicas()) node->active = here.replica->active;
  if (here.module != nullptr) node->module = std::make_unique<const std::string>(*here.module);
  node->shape = result.shape();
  node->dtype = result.dtype();
  node->device = result.device();
  node->last_abort = last_known_abort(node->device);
  node->derivative = std::move(derivative);
  node->inputs.reserve(inputs.size());
  for (const Var& input : inputs) node->inputs.push_back(input.edge());
  node->saved.reserve(saved.size());
  for (const Var& value : saved) {
    if (value.defined()) {
      node->saved.push_back({value.array(), value.edge(), value.array().storage->version(),
                             value.identity() == result.identity()});
    } else {
      node->saved.emplace_back();
    }
  }
  result->node = std::move(node);
  result->requires_grad = true;
}

template <class Function>
struct DerivativeOf final : Derivative {
  explicit DerivativeOf(Function f) : function(std::move(f)) {}
  void apply(BackwardContext& backward) const override { function(backward); }
  Function function;
};

/// Ends a differentiable operation: puts the fresh `result` in the graph, if any input is in it.
/// `saved` may hold the result, and both lists undefined tensors. `derivative(BackwardContext&)`
/// must capture no tensor, since that would escape the checks and could keep the graph alive.
template <class Function>
void record(const char* operation, const Var& result, Vars inputs, Vars saved,
            Function derivative) {
  check_anomaly(operation, result);
  if (!needs_graph(inputs) || !is_floating(result.dtype())) return;
  std::unique_ptr<const Derivative> owned(new DerivativeOf<Function>(std::move(derivative)));
  attach_node(operation, result, inputs, saved, std::move(owned), nullptr);
}

/// Like `record`, for an operation that crossed replicas and got `collective` from that meeting. If
/// one replica's derivative runs, all do, with zeros where no gradient came, and so they can meet
/// again.
template <class Function>
void record_collective(const char* operation, const std::shared_ptr<CollectiveNode>& collective,
                       const Var& result, Vars inputs, Vars saved, Function derivative) {
  if (collective == nullptr) return record(operation, result, inputs, saved, std::move(derivative));
  check_anomaly(operation, result);
  std::unique_ptr<const Derivative> owned(new DerivativeOf<Function>(std::move(derivative)));
  attach_node(operation, result, inputs, saved, std::move(owned), collective.get());
}

/// While it lives, operations are inner steps of `operation`: they bear its name and derive no
/// tags. Its author derives the result's tag beforehand, and sets it with `with_sharding`.
class [[nodiscard]] Composite : Scoped<const char*> {
 public:
  explicit Composite(const char* operation) : Scoped(context().composite, public_name(operation)) {}
};

}  // namespace lockstep::detail
