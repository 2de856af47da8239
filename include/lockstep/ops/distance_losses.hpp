#pragma once

#include "lockstep/ops/losses.hpp"

// Losses that compare embeddings, which are the vectors along the last dimension. The loss of a
// 16-bit input is float.
namespace lockstep {

/// The options of `triplet_margin_loss`.
struct TripletMarginOptions {
  double margin = 1;  ///< How much further than the positive the negative should be.
  double p = 2;       ///< The order of the norm in `pairwise_distance`.
  double eps = 1e-6;  ///< Is added to the differences in `pairwise_distance`.
  bool swap = false;  ///< Takes the negative's distance from the positive where that is less.
  Reduction reduction = Reduction::mean;  ///< How the triplets' losses are combined.
};

/// The options of `cosine_embedding_loss`.
struct CosineEmbeddingOptions {
  double margin = 0;  ///< The cosine below which a dissimilar pair costs nothing.
  Reduction reduction = Reduction::mean;  ///< How the pairs' losses are combined.
};

namespace detail {

Var pairwise_distance(const Var& x1, const Var& x2, double p, double eps, bool keepdim);
Var triplet_margin_loss(const Var& anchor, const Var& positive, const Var& negative,
                        const TripletMarginOptions& options);
Var cosine_embedding_loss(const Var& input1, const Var& input2, const Var& target,
                          const CosineEmbeddingOptions& options);

}  // namespace detail

/// Returns the `p`-norm of `x1 - x2 + eps` along the last dimension. The two are broadcast.
/// Sharding rule: reduction.
template <class... T, class U>
Tensor<T...> pairwise_distance(const Tensor<T...>& x1, const Tensor<U>& x2, double p = 2,
                               double eps = 1e-6, bool keepdim = false) {
  detail::require_same<T..., U>();
  return detail::on_reals(&detail::pairwise_distance, x1, detail::var(x2), p, eps, keepdim);
}

/// Computes `max(d(anchor, positive) - d(anchor, negative) + margin,
/// 0)` for each triplet, where `d` is `pairwise_distance`. All three are [N, D], or have another
/// equal number of dimensions. Sharding rule: loss.
template <class... T, class U, class V>
Tensor<detail::Wide<U>> triplet_margin_loss(const Tensor<T...>& anchor, const Tensor<U>& positive,
                                            const Tensor<V>& negative,
                                            const TripletMarginOptions& options = {}) {
  detail::require_real<T..., U, V>();
  return detail::typed<detail::Wide<U>>(detail::triplet_margin_loss(
      detail::var(anchor), detail::var(positive), detail::var(negative), options));
}

/// Computes `1 - cos` for a pair whose target is 1, `max(cos - margin, 0)` for one whose target is
/// -1, and 0 for any other. The inputs are [N, D] and `target`, of any type, is [N]; or [D] and [].
/// Sharding rule: loss.
template <class... T, class U, class V>
Tensor<detail::Wide<U>> cosine_embedding_loss(const Tensor<T...>& input1, const Tensor<U>& input2,
                                              const Tensor<V>& target,
                                              const CosineEmbeddingOptions& options = {}) {
  detail::require_real<T..., U>();
  return detail::typed<detail::Wide<U>>(detail::cosine_embedding_loss(
      detail::var(input1), detail::var(input2), detail::var(target), options));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/distance_losses-inl.hpp"
#endif
