#pragma once

#include <cstdint>

#include "lockstep/ops/class_scores.hpp"
#include "lockstep/ops/extrema.hpp"

namespace lockstep {

struct AccuracyOptions {
  std::int64_t ignore_index = detail::default_ignore_index;  ///< Such labels do not count.
};

namespace detail {

LOCKSTEP_ENTRY Var accuracy(const Var& logits, const Var& labels, const AccuracyOptions& options) {
  const LossReduction mean("accuracy", lockstep::Reduction::mean,
                           labelled_sharding("accuracy", logits, labels));
  const Composite composite("accuracy");
  const Var counts = ne(labels, options.ignore_index);
  const Var hits = logical_and(counts, eq(argmax(logits, class_dim("accuracy", logits)), labels));
  // Counted as integers and divided as double, so that no batch is too large to be exact.
  const Var share = mean(cast(sum(hits), DType::float64), cast(sum(counts), DType::float64));
  return cast(share, wide(logits.dtype()));
}

}  // namespace detail

/// The fraction of labels whose class has the greatest logit: inside a replica, of the whole batch.
template <class T, class Label>
Tensor<detail::Wide<T>> accuracy(const Tensor<T>& logits, const Tensor<Label>& labels,
                                 const AccuracyOptions& options = {}) {
  detail::require_real<T>();
  detail::require_index<Label>();
  return detail::typed<detail::Wide<T>>(
      detail::accuracy(detail::var(logits), detail::var(labels), options));
}

}  // namespace lockstep
