#pragma once

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/losses.hpp"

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

LOCKSTEP_INLINE Var mse_loss(const Var& input, const Var& target, const LossOptions& options) {
  const LossReduction reduce = elementwise_loss("mse_loss", options.reduction, {input, target});
  const Composite composite("mse_loss");
  return reduce(pow(sub(widened(input), widened(target)), 2));
}

LOCKSTEP_INLINE Var l1_loss(const Var& input, const Var& target, const LossOptions& options) {
  const LossReduction reduce = elementwise_loss("l1_loss", options.reduction, {input, target});
  const Composite composite("l1_loss");
  return reduce(abs(sub(widened(input), widened(target))));
}

LOCKSTEP_INLINE Var smooth_l1_loss(const Var& input, const Var& target,
                                   const SmoothL1Options& options) {
  const double beta = options.beta;
  if (!(beta >= 0)) fail("smooth_l1_loss: beta is ", beta, "; it must be 0 or more");
  const LossReduction reduce =
      elementwise_loss("smooth_l1_loss", options.reduction, {input, target});
  const Composite composite("smooth_l1_loss");
  const Var difference = sub(widened(input), widened(target));
  const Var distance = abs(difference);
  if (beta == 0) return reduce(distance);
  // The square gets a gradient of 0 where it is not chosen, even at an infinite difference.
  const Var quadratic = div(mul_no_nan(difference, difference), 2 * beta);
  return reduce(where(lt(distance, beta), quadratic, sub(distance, beta / 2)));
}

LOCKSTEP_INLINE Var binary_cross_entropy_with_logits(const Var& input, const Var& target,
                                                     const BinaryCrossEntropyOptions& options) {
  constexpr const char* name = "binary_cross_entropy_with_logits";
  const Var& weight = var(options.weight);
  const Var& pos_weight = var(options.pos_weight);
  if (input.shape() != target.shape()) {
    fail<ShapeError>(name, ": the input has shape ", input.shape(), " but the target ",
                     target.shape(), "; give them one shape, with squeeze or unsqueeze");
  }
  for (const Var* factor : {&weight, &pos_weight}) {
    if (factor->defined()) expanded_shape(name, *factor, input.shape());
  }
  const LossReduction reduce =
      elementwise_loss(name, options.reduction, {input, target, weight, pos_weight});
  const Composite composite(name);
  const Var x = widened(input);
  const Var y = widened(target);
  // The loss is written as two terms of the same sign, so that nothing cancels when a logit is
  // large.
  Var positive = mul_no_nan(softplus(neg(x)), y);
  if (pos_weight.defined()) positive = mul_no_nan(positive, cast(pos_weight, x.dtype()));
  const Var losses = add(positive, mul_no_nan(softplus(x), sub(1, y)));
  return reduce(weight.defined() ? mul_no_nan(losses, cast(weight, x.dtype())) : losses);
}

}  // namespace lockstep::detail
