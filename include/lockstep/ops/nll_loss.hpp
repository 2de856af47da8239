#pragma once

#include <cstdint>

#include "lockstep/ops/class_scores.hpp"
#include "lockstep/ops/indexing.hpp"

namespace lockstep {

struct NllLossOptions {
  AnyTensor weight{};  ///< Of each class. The mean then divides by the targets' total weight.
  std::int64_t ignore_index = detail::default_ignore_index;
  Reduction reduction = Reduction::mean;
};

namespace detail {

LOCKSTEP_ENTRY Var nll_loss(const Var& scores, const Var& labels, const NllLossOptions& options) {
  const LossReduction reduce("nll_loss", options.reduction,
                             labelled_sharding("nll_loss", scores, labels));
  const Var by_class = class_weights("nll_loss", scores, var(options.weight));
  const Composite composite("nll_loss");
  const int dim = class_dim("nll_loss", scores);
  const Var counts = ne(labels, options.ignore_index);
  const Var index = where(counts, labels, 0);
  const Var picked =
      reshaped("reshape", gathered("nll_loss", scores, dim, unsqueeze(index, dim)), labels.shape());
  Var losses = neg(widened(picked));
  Var weights = cast(counts, losses.dtype());
  if (by_class.defined()) {
    weights = mul(weights, reshaped("reshape", slices_at("nll_loss", by_class, 0, index, {}),
                                    labels.shape()));
    losses = mul(losses, weights);
  }
  return reduce(where(counts, losses, 0), weights);
}

}  // namespace detail

/// `log_probabilities` are [N, C, ...] or [C], with a label for each place.
template <class T, class Label>
Tensor<detail::Wide<T>> nll_loss(const Tensor<T>& log_probabilities, const Tensor<Label>& target,
                                 const NllLossOptions& options = {}) {
  detail::require_real<T>();
  detail::require_index<Label>();
  return detail::typed<detail::Wide<T>>(
      detail::nll_loss(detail::var(log_probabilities), detail::var(target), options));
}

}  // namespace lockstep
