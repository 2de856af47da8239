#pragma once

#include <concepts>
#include <cstdint>

#include "lockstep/ops/loss_reduction.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

inline constexpr std::int64_t default_ignore_index = -100;

}  // namespace detail

/// The options of `cross_entropy`.
struct CrossEntropyOptions {
  AnyTensor weight{};  ///< Per class. The mean then divides by the labels' total weight.
  /// A label that adds no loss, and is not counted in the mean. It is for labels only, and not for
  /// probabilities.
  std::int64_t ignore_index = detail::default_ignore_index;
  Reduction reduction = Reduction::mean;  ///< How the samples' losses are combined.
  /// The part of each target that is spread evenly over the classes, from 0 to 1.
  double label_smoothing = 0;
};

/// The options of `nll_loss`.
struct NllLossOptions {
  AnyTensor weight{};  ///< Per class. The mean then divides by the labels' total weight.
  /// A label that adds no loss, and is not counted in the mean.
  std::int64_t ignore_index = detail::default_ignore_index;
  Reduction reduction = Reduction::mean;  ///< How the samples' losses are combined.
};

/// The options of `accuracy`.
struct AccuracyOptions {
  std::int64_t ignore_index = detail::default_ignore_index;  ///< This label is not counted.
  /// A label is right if it is among this many best classes, from 1 up. Of equal logits the lower
  /// class is the better, and NaN is better than any number, as in `argmax`. From the number of
  /// classes on, every label is right. A label that is no class is always wrong.
  std::int64_t top_k = 1;
};

namespace detail {

Var cross_entropy(const Var& logits, const Var& target, const CrossEntropyOptions& options);
Var nll_loss(const Var& scores, const Var& labels, const NllLossOptions& options);
Var accuracy(const Var& logits, const Var& labels, const AccuracyOptions& options);

}  // namespace detail

/// Returns the cross-entropy of `logits`, which are [N, C, ...] or [C]. `target` holds either
/// labels, in that shape without C, or probabilities in the shape of the logits. The loss of
/// 16-bit logits is float. With labels, backward writes the gradient over the logits if no tensor
/// refers to them any more.
///
/// Labels are `std::int64_t`. One that is out of range is an error, which a GPU reports at the next
/// wait. Sharding rule: loss.
/// ```cpp
/// auto smoothed = cross_entropy(net(x), y, {.label_smoothing = 0.1});
/// ```
template <class T, class Target>
Tensor<detail::Wide<T>> cross_entropy(const Tensor<T>& logits, const Tensor<Target>& target,
                                      const CrossEntropyOptions& options = {}) {
  detail::require_real<T>();
  if constexpr (!std::same_as<T, Target>) detail::require_index<Target>();
  return detail::typed<detail::Wide<T>>(
      detail::cross_entropy(detail::var(logits), detail::var(target), options));
}

/// Returns the negative log-likelihood loss. `log_probabilities` are [N, C, ...] or [C], and
/// `target` holds labels in that shape without C. Sharding rule: loss.
template <class T, class Label>
Tensor<detail::Wide<T>> nll_loss(const Tensor<T>& log_probabilities, const Tensor<Label>& target,
                                 const NllLossOptions& options = {}) {
  detail::require_real<T>();
  detail::require_index<Label>();
  return detail::typed<detail::Wide<T>>(
      detail::nll_loss(detail::var(log_probabilities), detail::var(target), options));
}

/// Returns the fraction of labels whose class has the greatest logit. Inside a replica it is the
/// fraction of the whole batch, which takes a collective. The shapes are those of `cross_entropy`
/// with labels.
template <class T, class Label>
Tensor<detail::Wide<T>> accuracy(const Tensor<T>& logits, const Tensor<Label>& labels,
                                 const AccuracyOptions& options = {}) {
  detail::require_real<T>();
  detail::require_index<Label>();
  return detail::typed<detail::Wide<T>>(
      detail::accuracy(detail::var(logits), detail::var(labels), options));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/classification-inl.hpp"
#endif
