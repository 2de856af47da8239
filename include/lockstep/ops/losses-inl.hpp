#pragma once

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/elementwise_loss.hpp"
#include "lockstep/ops/losses.hpp"

namespace lockstep::detail {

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

LOCKSTEP_INLINE Var huber_loss(const Var& input, const Var& target, const HuberOptions& options) {
  constexpr const char* name = "huber_loss";
  const double delta = options.delta;
  if (!(delta > 0)) fail(name, ": delta is ", delta, "; it must be positive");
  const Var& weight = var(options.weight);
  if (weight.defined()) expanded_shape(name, weight, broadcast_shape(name, {input, target}));
  const LossReduction reduce = elementwise_loss(name, options.reduction, {input, target, weight});
  const Composite composite(name);
  const Var difference = sub(widened(input), widened(target));
  const Var losses = mapped<math::Huber>(name, difference, delta);
  record(name, losses, {difference}, {difference}, [delta](BackwardContext& b) {
    b.set(0, b.creates_graph() ? mul(b.grad(), clamp(b.saved(0), -delta, delta))
                               : mapped<math::HuberGrad>(name, b.grad(), b.saved(0), delta));
  });
  return reduce(weighted_losses(losses, weight));
}

LOCKSTEP_INLINE Var binary_cross_entropy_with_logits(const Var& input, const Var& target,
                                                     const BinaryCrossEntropyOptions& options) {
  constexpr const char* name = "binary_cross_entropy_with_logits";
  const Var& weight = var(options.weight);
  const Var& pos_weight = var(options.pos_weight);
  check_target_and_weights(name, input, target, {weight, pos_weight});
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
  return reduce(weighted_losses(losses, weight));
}

}  // namespace lockstep::detail
