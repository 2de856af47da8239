#pragma once

#include "lockstep/ops/loss_reduction.hpp"

// Losses that compare each element with its target. The loss of a 16-bit input is float.
namespace lockstep {

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct SmoothL1Options {
  Reduction reduction = Reduction::mean;
  double beta = 1;  ///< The distance below which the loss is quadratic.
};

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;    ///< The distance below which the loss is quadratic, and its slope beyond.
  AnyTensor weight{};  ///< Scales each element's loss; it is broadcast.
};

struct BinaryCrossEntropyOptions {
  AnyTensor weight{};  ///< Scales each element's loss; it is broadcast.
  Reduction reduction = Reduction::mean;
  AnyTensor pos_weight{};  ///< Scales the positive examples' term; it is broadcast.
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

template <class T, class U>
Tensor<detail::Wide<T>> mse_loss(const Tensor<T>& input, const Tensor<U>& target,
                                 const LossOptions& options = {}) {
  return detail::typed_loss(&detail::mse_loss, input, target, options);
}

template <class T, class U>
Tensor<detail::Wide<T>> l1_loss(const Tensor<T>& input, const Tensor<U>& target,
                                const LossOptions& options = {}) {
  return detail::typed_loss(&detail::l1_loss, input, target, options);
}

template <class T, class U>
Tensor<detail::Wide<T>> smooth_l1_loss(const Tensor<T>& input, const Tensor<U>& target,
                                       const SmoothL1Options& options = {}) {
  return detail::typed_loss(&detail::smooth_l1_loss, input, target, options);
}

/// Is half the square of a distance below `delta`, and `delta * (distance - delta / 2)` beyond.
template <class... T, class U>
Tensor<detail::Wide<U>> huber_loss(const Tensor<T...>& input, const Tensor<U>& target,
                                   const HuberOptions& options = {}) {
  return detail::typed_loss(&detail::huber_loss, input, target, options);
}

/// `input` holds logits, and `target` holds probabilities.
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
