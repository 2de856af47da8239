#pragma once

#include <cmath>

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/elementwise_loss.hpp"
#include "lockstep/ops/probability_losses.hpp"

namespace lockstep::detail {

inline Var bounded_log(const Var& p) { return clamp(log(p), -100, {}); }
inline Var bounded_log_of_complement(const Var& p) { return clamp(log1p(neg(p)), -100, {}); }

/// The gradient ignores the bound on the logarithms, as PyTorch's does, so that an input of exactly
/// 0 or 1 still learns.
inline Var bernoulli_losses(const Var& input, const Var& target) {
  const Var x = detach(input);
  const Var y = detach(target);
  for (const Var* values : {&x, &y}) {
    const Array dense = with_strides(values->array(), dense_strides_like(values->array()));
    dense.queue().check_probabilities(dense);
  }
  Var losses = sub(mul(sub(y, 1), bounded_log_of_complement(x)), mul(y, bounded_log(x)));
  record("binary_cross_entropy", losses, {input, target}, {input, target}, [](BackwardContext& b) {
    const Var p = b.saved(0);
    if (b.needs(0)) {
      b.set(0, div(mul(b.grad(), sub(p, b.saved(1))), clamp(mul(sub(1, p), p), 1e-12F, {})));
    }
    if (b.needs(1)) b.set(1, mul(b.grad(), sub(bounded_log_of_complement(p), bounded_log(p))));
  });
  return losses;
}

LOCKSTEP_INLINE Var binary_cross_entropy(const Var& input, const Var& target,
                                         const BCELossOptions& options) {
  constexpr const char* name = "binary_cross_entropy";
  const Var& weight = var(options.weight);
  check_target_and_weights(name, input, target, {weight});
  const LossReduction reduce = elementwise_loss(name, options.reduction, {input, target, weight});
  const Composite composite(name);
  return reduce(weighted_losses(bernoulli_losses(widened(input), widened(target)), weight));
}

/// Divides the sum of `losses` by their first size on one device, wherever their rows lie.
inline Var mean_over_first_dim(const char* operation, const Var& losses,
                               const LossReduction& mean) {
  if (mean.elements().kind == Sharding::shard && mean.elements().dim > 0) {
    const Var total = total_over_batch(operation, losses, mean.elements(), ReducedDims::all(),
                                       mean.is_collective(), false);
    return with_sharding(div(total, losses.shape()[0]), mean.result_sharding());
  }
  ReducedDims others = ReducedDims::none();
  for (int d = 1; d < losses.dims(); ++d) others.add(d);
  return mean(sum(losses, others));
}

LOCKSTEP_INLINE Var kl_div(const Var& input, const Var& target, const KLDivOptions& options) {
  constexpr const char* name = "kl_div";
  const bool is_batchmean = options.reduction == lockstep::Reduction::batchmean;
  if (is_batchmean && broadcast_shape(name, {input, target}) != input.shape()) {
    fail<ShapeError>(name, ": batchmean divides by the first size of the input, of shape ",
                     input.shape(), ", but the target has shape ", target.shape(),
                     "; use expand_as(input, target)");
  }
  const LossReduction reduce = elementwise_loss(
      name, is_batchmean ? lockstep::Reduction::mean : options.reduction, {input, target});
  const Composite composite(name);
  const Var x = widened(input);
  const Var y = widened(target);
  const Var probabilities = options.log_target ? exp(y) : y;
  // A target of 0 gets a logarithm of 0, which keeps the loss and its gradients finite.
  const Var logs = options.log_target ? where(eq(y, -INFINITY), 0, y) : log(where(eq(y, 0), 1, y));
  const Var losses = mul_no_nan(probabilities, sub(logs, x));
  return is_batchmean ? mean_over_first_dim(name, losses, reduce) : reduce(losses);
}

}  // namespace lockstep::detail
