#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// A gradient for one input. If `dim` is not negative, it covers only the slice from `start` along
/// that dimension, and the rest is zero.
struct Contribution {
  Var value{};
  int dim = -1;
  std::int64_t start = 0;
};

/// What an operation's derivative reads and writes, like PyTorch's `ctx`. Results, inputs and saved
/// values are numbered as they were given to `record`.
class BackwardContext {
 public:
  struct Input {
    bool is_needed = false;
    const Array* destination = nullptr;  ///< From the input's `GradientSink`, if it offers memory.
    Var* so_far = nullptr;
    bool may_overwrite_so_far = false;
    Contribution gradient{};
  };

  BackwardContext(Node& node, std::span<Var> grads, std::span<Input> inputs, bool keeps_graph)
      : node_(node), grads_(grads), inputs_(inputs), keeps_graph_(keeps_graph) {}

  /// Returns the gradient of a result, with its shape, type and device, and any strides.
  const Var& grad(int output = 0) const { return grads_[output]; }
  /// Moves that gradient out for its last use, so that an operation may work in its memory.
  Var take_grad(int output = 0) { return std::move(grads_[output]); }
  /// For a node that `takes_addend`, the gradient of its one result is `grad` plus this, unless
  /// this is undefined. It always is under `creates_graph`.
  Var take_addend() { return grads_.size() > 1 ? std::move(grads_[1]) : Var(); }
  /// For a node that `adds_to_gradient`, returns the sum of the earlier terms of its first input's
  /// gradient, or null. The derivative may move it out, and `set` the sum of it and its own term.
  Var* gradient_so_far() const { return inputs_[0].so_far; }
  /// Whether a kernel may add to that sum in place.
  bool may_overwrite_gradient_so_far() const { return inputs_[0].may_overwrite_so_far; }
  /// Returns the type in which a needed input's gradient is kept, which for a leaf is wide.
  DType gradient_dtype(int input) const {
    const Edge& edge = node_.inputs[input];
    return edge.node->result(edge.output).dtype;
  }
  /// In a collective node the answer is the same on all replicas, so it can decide on a collective.
  bool needs(int input) const { return inputs_[input].is_needed; }
  /// Whether the gradients will be differentiated in turn, and so must come from recorded
  /// operations and not from a fused kernel.
  static bool creates_graph() { return modes().record_graph; }

  /// Returns a saved value, which may be undefined. Throws if it has been written since.
  Var saved(int index) const {
    const SavedVariable& kept = node_.saved[index];
    if (kept.source == nullptr) {
      if (!kept.array.defined()) return {};
      if (kept.array.storage->version() != kept.version) fail_changed(kept);
    }
    Var value(kept.source != nullptr ? kept.source->values(keeps_graph_) : kept.array);
    if (creates_graph()) {
      value->node = kept.is_result ? node_.share() : kept.edge.node;
      value->output = kept.edge.output;
      value->requires_grad = value->node != nullptr;
    }
    return value;
  }

  /// Whether a kernel may write over a saved value, because no later backward will need it and
  /// nothing else refers to its memory. Ask before `saved`, whose result is such a reference.
  bool may_overwrite_saved(int index) const {
    const Array& value = node_.saved[index].array;
    return !keeps_graph_ && !creates_graph() && value.storage.use_count() == 1 &&
           !value.storage->is_exposed() && is_dense(value) &&
           extent_bytes(value) == value.storage->bytes();
  }

  /// Sets an input's gradient, which has the input's shape and device, and any floating type.
  void set(int input, Var gradient) { inputs_[input].gradient = {std::move(gradient)}; }
  /// Sets the gradient of a slice of an input, without making the zeros around it. It must not be
  /// used under `creates_graph`.
  void set_slice(int input, Var gradient, int dim, std::int64_t start) {
    inputs_[input].gradient = {std::move(gradient), dim, start};
  }

  /// Returns memory for a kernel to write an input's gradient to, before `set`. That is the sink's
  /// own memory if it has this layout and type, which saves a copy.
  Array memory_for(int input, const Shape& shape, const Shape& strides, DType dtype) const {
    const Array* place = inputs_[input].destination;
    if (place == nullptr || place->dtype != dtype || !has_strides(*place, strides)) {
      return empty_array(shape, strides, dtype, node_.result().device);
    }
    return with_strides(*place, strides);
  }

 private:
  [[noreturn]] LOCKSTEP_COLD void fail_changed(const SavedVariable& kept) const {
    const Storage& storage = *kept.array.storage;
    const Node* maker = kept.is_result ? &node_ : kept.edge.node.get();
    std::string name = "a tensor";
    if (maker != nullptr && !maker->is_leaf()) name = concat("the result of ", maker->operation);
    if (!storage.label.empty()) name = "'" + storage.label + "'";
    const char* writer = storage.last_writer();
    fail("backward: ", name, " of shape ", kept.array.shape, ", which ", node_.operation,
         " saved, has since been changed in place", writer != nullptr ? " by " : "",
         writer != nullptr ? writer : "", "; call backward before the optimizer's step or any ",
         "other write, compute the loss again, or let the write go to a clone()");
  }

  Node& node_;
  std::span<Var> grads_;
  std::span<Input> inputs_;
  bool keeps_graph_;
};

}  // namespace lockstep::detail
