#pragma once

#include "lockstep/ops/loss_reduction.hpp"

// Losses that compare each element with its target. The loss of a 16-bit input is float.
namespace lockstep {

/// The options of `mse_loss` and `l1_loss`.
struct LossOptions {
  Reduction reduction = Reduction::mean;  ///< How the elements' losses are combined.
};

/// The options of `smooth_l1_loss`.
struct SmoothL1Options {
  Reduction reduction = Reduction::mean;  ///< How the elements' losses are combined.
  double beta = 1;  ///< The distance below which the loss is quadratic. It is 0 or more.
};

/// The options of `huber_loss`.
struct HuberOptions {
  Reduction reduction = Reduction::mean;  ///< How the elements' losses are combined.
  /// The distance below which the loss is quadratic, and its slope beyond. It must be positive.
  double delta = 1;
  AnyTensor weight{};  ///< Scales each element's loss; it is broadcast.
};

/// The options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyOptions {
  AnyTensor weight{};                     ///< Scales each element's loss; it is broadcast.
  Reduction reduction = Reduction::mean;  ///< How the elements' losses are combined.
  AnyTensor pos_weight{};                 ///< Scales the positive examples' term; it is broadcast.
};

namespace detail {

Var mse_loss(const Var& input, const Var& target, const LossOptions& options);
Var l1_loss(const Var& input, const Var& target, const LossOptions& options);
Var smooth_l1_loss(const Var& input, const Var& target, const SmoothL1Options& options);
Var huber_loss(const Var& input, const Var& target, const HuberOptions& options);
Var binary_cross_entropy_with_logits(const Var& input, const Var& target,
                                     const BinaryCrossEntropyOptions& options);

/// Applies an untyped loss to an input and a target of one floating-point type.
template <class T, class U, class Options>
Tensor<Wide<T>> typed_loss(Var (*loss)(const Var&, const Var&, const Options&),
                           const Tensor<T>& input, const Tensor<U>& target,
                           const Options& options) {
  require_real<T, U>();
  return typed<Wide<T>>(loss(var(input), var(target), options));
}

}  // namespace detail

/// Computes `square(input - target)`. One of the two may be broadcast to the other. Unlike in
/// PyTorch, shapes that would repeat both, such as [N, 1] and [N], are refused. Sharding rule:
/// loss.
template <class T, class U>
Tensor<detail::Wide<T>> mse_loss(const Tensor<T>& input, const Tensor<U>& target,
                                 const LossOptions& options = {}) {
  return detail::typed_loss(&detail::mse_loss, input, target, options);
}

/// Computes `abs(input - target)`, with shapes as in `mse_loss`. Sharding rule: loss.
template <class T, class U>
Tensor<detail::Wide<T>> l1_loss(const Tensor<T>& input, const Tensor<U>& target,
                                const LossOptions& options = {}) {
  return detail::typed_loss(&detail::l1_loss, input, target, options);
}

/// Is `distance * distance / (2 * beta)` for a distance below `beta`, and `distance - beta / 2`
/// beyond. Shapes are as in `mse_loss`. Sharding rule: loss.
template <class T, class U>
Tensor<detail::Wide<T>> smooth_l1_loss(const Tensor<T>& input, const Tensor<U>& target,
                                       const SmoothL1Options& options = {}) {
  return detail::typed_loss(&detail::smooth_l1_loss, input, target, options);
}

/// Is half the square of a distance below `delta`, and `delta * (distance - delta / 2)` beyond.
/// Shapes are as in `mse_loss`. Sharding rule: loss.
template <class... T, class U>
Tensor<detail::Wide<U>> huber_loss(const Tensor<T...>& input, const Tensor<U>& target,
                                   const HuberOptions& options = {}) {
  return detail::typed_loss(&detail::huber_loss, input, target, options);
}

/// Is `binary_cross_entropy` of `sigmoid(input)`, but stays accurate for large logits. `target`
/// holds probabilities, and has the shape of `input`. Sharding rule: loss.
template <class T, class U>
Tensor<detail::Wide<T>> binary_cross_entropy_with_logits(
    const Tensor<T>& input, const Tensor<U>& target,
    const BinaryCrossEntropyOptions& options = {}) {
  return detail::typed_loss(&detail::binary_cross_entropy_with_logits, input, target, options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/losses-inl.hpp"
#endif
