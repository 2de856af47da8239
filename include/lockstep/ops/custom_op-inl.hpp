#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "lockstep/ops/custom_op.hpp"

namespace lockstep::detail {

inline Sharding custom_sharding(const char* operation, Vars inputs, const Var& y, bool is_rowwise) {
  if (!tracks_sharding()) return {};
  const Var* first_sharded = nullptr;
  for (const Var& input : inputs) {
    if (input.defined() && input.sharding().kind == Sharding::shard && first_sharded == nullptr)
      first_sharded = &input;
  }
  if (first_sharded == nullptr)
    return sharding_without_rows(operation, Linearity::none, specs_of(inputs));
  const Sharding& sharded = first_sharded->sharding();
  if (!is_rowwise) {
    return sharded.mixed_by(operation,
                            "if it treats each row by itself, give custom_op {.is_rowwise = true}");
  }
  for (const Var& input : inputs) {
    if (!input.defined()) continue;
    refuse_beside_rows(operation, input);
    const Sharding& own = input.sharding();
    if (own.kind == Sharding::shard && own.stretches != sharded.stretches) {
      return sharded.mixed_by(operation);
    }
  }
  if (y.dims() <= sharded.dim || y.shape()[sharded.dim] != first_sharded->shape()[sharded.dim]) {
    fail<ShapeError>(operation, ": the rows of ", first_sharded->shape(), " lie along dimension ",
                     sharded.dim, ", but the result has shape ", y.shape(),
                     "; a row-wise operation keeps them");
  }
  return sharded;
}

/// Returns `gradient` with a node that throws if a later backward pass needs its derivative with
/// respect to `sources`. Without the node, that derivative would silently count as zero.
inline Var without_derivative(const char* operation, const Var& gradient, Vars sources) {
  Var guarded(gradient.array());
  record(operation, guarded, sources, {}, [operation](BackwardContext&) {
    fail(operation, ": a second derivative is needed, but its backward reads raw values, as with ",
         "data(); write backward with lockstep's operations, or as another custom_op");
  });
  return guarded;
}

inline void run_custom_backward(const char* operation, const CustomGradients& gradients_of,
                                int inputs, BackwardContext& b) {
  std::vector<Var> saved;
  for (int i = 0; i <= inputs; ++i) saved.push_back(b.saved(i));
  // A user's kernel expects dense memory, but the gradient of a sum, for example, is one number
  // with stride 0.
  const Var incoming = contiguous(b.grad());
  const Scoped raw_reads(context().has_read_raw_values, false);
  const std::vector<Var> gradients = gradients_of(incoming, saved);
  if (std::ssize(gradients) != inputs) {
    fail(operation, ": backward returned ", gradients.size(), " gradients for ", inputs,
         " inputs; return one for each, undefined where there is none");
  }
  saved.push_back(incoming);
  for (int i = 0; i < inputs; ++i) {
    const Var& gradient = gradients[i];
    if (!b.needs(i) || !gradient.defined()) continue;
    if (!is_floating(gradient.dtype())) {
      fail(operation, ": backward gave a gradient of ", gradient.dtype(), "; it must be real");
    }
    // The graph does not show how the gradient was computed if backward read raw values, or if its
    // result is cut off from the incoming gradient.
    const bool is_opaque =
        b.creates_graph() &&
        (context().has_read_raw_values || (incoming.requires_grad() && !gradient.requires_grad()));
    b.set(i, is_opaque ? without_derivative(operation, gradient, saved) : gradient);
  }
}

LOCKSTEP_INLINE Var finish_custom_op(const char* operation, const Var& result,
                                     const std::vector<Var>& inputs, const CustomOpOptions& options,
                                     bool saves_result,
                                     std::shared_ptr<const CustomGradients> gradients) {
  if (!result.defined()) {
    fail(operation, ": forward returned an undefined tensor; return its result");
  }
  Var y(result.array(), custom_sharding(operation, inputs, result, options.is_rowwise));
  // It gets no base, since a write to that would replace the user's derivative with a view's.
  if (result->is_view || !result.is_only_handle()) {
    y->is_view = true;
    y->why_unwritable = "a view that a custom operation returned";
  }
  std::vector<Var> saved = inputs;
  saved.push_back(saves_result ? y : Var());
  record(operation, y, inputs, saved,
         [operation, gradients = std::move(gradients), count = static_cast<int>(inputs.size())](
             BackwardContext& b) { run_custom_backward(operation, *gradients, count, b); });
  return y;
}

}  // namespace lockstep::detail
