#pragma once

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/loss_reduction.hpp"
#include "lockstep/ops/map.hpp"

// The steps that the losses of single elements have in common.
namespace lockstep::detail {

/// Checks the operands of a loss, and returns its reduction. `operands` are the input, the target,
/// and any weights, which may be undefined.
inline LossReduction elementwise_loss(const char* operation, lockstep::Reduction kind,
                                      Vars operands) {
  const Var& input = operands[0];
  const Var& target = operands[1];
  check_same_device(operation, {{"input", input}, {"target", target}});
  // Broadcasting [N, 1] against [N] would compare every sample with every target.
  const Shape shape = broadcast_shape(operation, operands);
  if (shape.numel() != input.numel() && shape.numel() != target.numel()) {
    fail<ShapeError>(operation, ": the input has shape ", input.shape(), " and the target ",
                     target.shape(), ", which would both be repeated to ", shape,
                     "; give them one shape, with squeeze or unsqueeze");
  }
  return {operation, kind,
          elementwise_sharding(operation, Linearity::none, shape, specs_of(operands)), input};
}

/// Throws unless the target has the input's shape, and each weight that is defined broadcasts to
/// it.
inline void check_target_and_weights(const char* operation, const Var& input, const Var& target,
                                     Vars weights) {
  if (input.shape() != target.shape()) {
    fail<ShapeError>(operation, ": the input has shape ", input.shape(), " but the target ",
                     target.shape(), "; give them one shape, with squeeze or unsqueeze");
  }
  for (const Var& weight : weights) {
    if (weight.defined()) expanded_shape(operation, weight, input.shape());
  }
}

inline Var weighted_losses(const Var& losses, const Var& weight) {
  return weight.defined() ? mul_no_nan(losses, cast(weight, losses.dtype())) : losses;
}

}  // namespace lockstep::detail
