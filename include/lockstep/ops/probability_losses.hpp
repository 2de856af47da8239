#pragma once

#include "lockstep/ops/losses.hpp"

// Losses that compare probabilities. The loss of a 16-bit input is float.
namespace lockstep {

/// The options of `binary_cross_entropy`.
struct BCELossOptions {
  AnyTensor weight{};                     ///< Scales each element's loss; it is broadcast.
  Reduction reduction = Reduction::mean;  ///< How the elements' losses are combined.
};

/// The options of `kl_div`.
struct KLDivOptions {
  /// How the elements' losses are combined. `batchmean` gives the mean divergence of a sample.
  Reduction reduction = Reduction::mean;
  bool log_target = false;  ///< Whether the target holds logarithms too.
};

namespace detail {

Var binary_cross_entropy(const Var& input, const Var& target, const BCELossOptions& options);
Var kl_div(const Var& input, const Var& target, const KLDivOptions& options);

}  // namespace detail

/// Computes `-target * log(input) - (1 - target) * log(1 - input)`. `input` and `target` hold
/// probabilities, and have one shape. Any other value is an error, which a GPU reports at the next
/// wait. A logarithm counts as no less than -100. Sharding rule: loss.
template <class... T, class U>
Tensor<detail::Wide<U>> binary_cross_entropy(const Tensor<T...>& input, const Tensor<U>& target,
                                             const BCELossOptions& options = {}) {
  return detail::typed_loss(&detail::binary_cross_entropy, input, target, options);
}

/// Computes `target * (log(target) - input)`, where `input` holds the logarithms of probabilities.
/// A target of 0 costs nothing. Sharding rule: loss.
template <class... T, class U>
Tensor<detail::Wide<U>> kl_div(const Tensor<T...>& input, const Tensor<U>& target,
                               const KLDivOptions& options = {}) {
  return detail::typed_loss(&detail::kl_div, input, target, options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/probability_losses-inl.hpp"
#endif
