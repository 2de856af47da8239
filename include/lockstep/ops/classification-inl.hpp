#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/arange.hpp"
#include "lockstep/ops/class_scores.hpp"
#include "lockstep/ops/classification.hpp"
#include "lockstep/ops/extrema.hpp"
#include "lockstep/ops/indexing.hpp"
#include "lockstep/ops/predicates.hpp"

namespace lockstep::detail {

/// A matrix of logits, with a label for each row and the settings of the loss.
struct LabelledLogits {
  Var logits;
  Var labels;
  Var weights;
  std::int64_t ignore_index;
  double smoothing;

  CrossEntropy for_kernel() const {
    return {logits.if_defined(), labels.if_defined(), weights.if_defined(), ignore_index,
            smoothing};
  }
};

/// Returns the target probabilities, which lie along `dim`, after label smoothing and, if `weights`
/// is defined, after weighting by class.
inline Var weighted_targets(Var targets, int dim, const Var& weights, double smoothing) {
  const auto classes = static_cast<double>(targets.shape()[dim]);
  if (smoothing != 0) targets = add(mul(targets, 1 - smoothing), smoothing / classes);
  if (!weights.defined()) return targets;
  Shape shape = Shape::filled(targets.dims(), 1);
  shape[dim] = weights.numel();
  return mul(targets, reshaped("reshape", weights, shape));
}

/// Computes the logits' gradient with recorded operations, for `create_graph`. `gradient` is the
/// gradient of each row's loss, or one number for all rows.
inline Var composed_logit_gradient(const LabelledLogits& in, const Var& gradient) {
  const Var logits = widened(in.logits);
  const Var labels = unsqueeze(in.labels, 1);
  const Var classes = arange(0, logits.shape()[1], 1, true, DType::int64, logits.device());
  const Var targets =
      weighted_targets(cast(eq(labels, classes), logits.dtype()), 1, in.weights, in.smoothing);
  const Var is_ignored = eq(labels, in.ignore_index);
  const Var predicted = mul(softmax(where(is_ignored, 0, logits), 1), sum(targets, 1, true));
  return mul(sub(predicted, targets), where(is_ignored, 0, unsqueeze(gradient, -1)));
}

/// Computes the same gradient with one kernel, from the `statistics` that forward kept of each row.
/// If it `overwrites` the logits, backward needs no second array of their size.
inline Var fused_logit_gradient(const LabelledLogits& in, const Var& statistics,
                                const Var& gradient, bool overwrites) {
  View each_row = gradient.array();
  expand_view(each_row, in.labels.shape());
  Array result = overwrites ? recycled(in.logits)
                            : empty_array(in.logits.shape(), in.logits.dtype(), in.logits.device());
  result.queue().cross_entropy_backward(result, each_row, statistics.array(), in.for_kernel());
  return Var(std::move(result));
}

inline Array entry_of(const Array& vector, std::int64_t index) {
  return relabelled(narrowed(vector, 0, index, 1), {});
}

/// Computes the loss and its reduction as one node of the graph. For a mean over several replicas,
/// one all-reduce sums both the numerator and the denominator.
inline Var fused_cross_entropy(const LabelledLogits& in, const LossReduction& reduce) {
  const std::int64_t count = in.labels.numel();
  const Array rows = empty_array({2, count}, wide(in.logits.dtype()), in.logits.device());
  const Var statistics(empty_array_like(rows, rows.dtype));
  note_options(in.ignore_index, in.smoothing, reduce.is_mean());
  rows.queue().cross_entropy(rows, statistics.array(), in.for_kernel());

  Array loss = relabelled(rows, count);
  Var total_weight;
  std::shared_ptr<CollectiveNode> collective;
  if (reduce.is_mean()) {
    const Array totals = reduced_array(Reduce::sum, rows, ReducedDims::only(1, false), rows.dtype);
    if (reduce.is_collective()) {
      collective = all_reduce_("cross_entropy", totals, needs_graph({in.logits})).collective;
    }
    total_weight = Var(entry_of(totals, 1));
    loss = empty_array({}, rows.dtype, rows.device());
    map_into<math::Div>(loss, entry_of(totals, 0), total_weight.array());
  } else {
    loss = reduce.is_none() ? cloned(loss)
                            : reduced_array(Reduce::sum, loss, ReducedDims::all(), rows.dtype);
  }

  Var y(std::move(loss));
  record_collective(
      "cross_entropy", collective, y, {in.logits},
      {in.logits, in.labels, in.weights, total_weight, statistics},
      [ignored = in.ignore_index, smoothing = in.smoothing,
       is_collective = reduce.is_collective()](BackwardContext& b) {
        const bool overwrites = b.may_overwrite_saved(0);
        const LabelledLogits saved{b.saved(0), b.saved(1), b.saved(2), ignored, smoothing};
        Var gradient = is_collective ? all_reduce("cross_entropy", b.grad()) : b.grad();
        if (const Var weight = b.saved(3); weight.defined()) {
          gradient = div(gradient, weight);
        }
        b.set(0, b.creates_graph() ? composed_logit_gradient(saved, gradient)
                                   : fused_logit_gradient(saved, b.saved(4), gradient, overwrites));
      });
  return y;
}

inline Var cross_entropy_with_labels(const Var& logits, const Var& labels, const Var& weights,
                                     const CrossEntropyOptions& options) {
  const LossReduction reduce("cross_entropy", options.reduction,
                             labelled_sharding("cross_entropy", logits, labels), logits);
  const Composite composite("cross_entropy");
  Var y = fused_cross_entropy({contiguous(as_score_table(logits)), contiguous(flatten(labels)),
                               weights, options.ignore_index, options.label_smoothing},
                              reduce);
  if (reduce.is_none() && labels.dims() != 1) y = reshaped("reshape", y, labels.shape());
  return with_sharding(std::move(y), reduce.result_sharding());
}

inline Var cross_entropy_with_probabilities(const Var& logits, const Var& targets,
                                            const Var& weights,
                                            const CrossEntropyOptions& options) {
  check_same_device("cross_entropy", {{"input", logits}, {"target", targets}});
  const int dim = class_dim("cross_entropy", logits);
  if (targets.shape() != logits.shape()) {
    fail<ShapeError>("cross_entropy: the input has shape ", logits.shape(), " but the target ",
                     targets.shape(), "; probabilities need the input's shape, and labels must be ",
                     "cast<std::int64_t>");
  }
  if (options.ignore_index >= 0) {
    fail("cross_entropy: ignore_index is ", options.ignore_index,
         ", but a target of probabilities has no labels to ignore; leave it out, or give labels");
  }
  const Var pairs = view_of(
      logits, logits.array(),
      elementwise_sharding("cross_entropy", Linearity::none, logits.shape(), {logits, targets}));
  const LossReduction reduce("cross_entropy", options.reduction,
                             sharding_without_dim("cross_entropy", pairs, dim, false), logits);
  const Composite composite("cross_entropy");
  const Var wanted = weighted_targets(widened(targets), dim, weights, options.label_smoothing);
  return reduce(neg(sum(mul_no_nan(log_softmax(widened(logits), dim), wanted), dim)));
}

LOCKSTEP_INLINE Var cross_entropy(const Var& logits, const Var& target,
                                  const CrossEntropyOptions& options) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("cross_entropy: label_smoothing is ", options.label_smoothing,
         "; give a value from 0 to 1");
  }
  const Var weights = class_weights("cross_entropy", logits, var(options.weight));
  return is_floating(target.dtype())
             ? cross_entropy_with_probabilities(logits, target, weights, options)
             : cross_entropy_with_labels(logits, target, weights, options);
}

LOCKSTEP_INLINE Var nll_loss(const Var& scores, const Var& labels, const NllLossOptions& options) {
  const LossReduction reduce("nll_loss", options.reduction,
                             labelled_sharding("nll_loss", scores, labels), scores);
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
    losses = mul_no_nan(losses, weights);
  }
  return reduce(where(counts, losses, 0), weights);
}

/// Returns whether each label is among the `k` best classes. It counts the classes that a stable
/// sort would put before the label's, which needs no sort.
inline Var is_among_best(const Var& logits, const Var& labels, std::int64_t k) {
  const int dim = class_dim("accuracy", logits);
  if (k == 1) return eq(argmax(logits, dim), labels);
  Shape along = Shape::filled(logits.dims(), 1);
  along[dim] = logits.shape()[dim];
  const Var classes =
      reshaped("reshape", arange(0, along[dim], 1, true, DType::int64, logits.device()), along);
  const Var is_class = logical_and(ge(labels, 0), lt(labels, along[dim]));
  const Var index = unsqueeze(where(is_class, labels, 0), dim);
  const Var own = gathered("accuracy", detach(logits), dim, index);
  const Var is_no_worse = logical_or(ge(logits, own), isnan(logits));
  const Var is_better = logical_not(logical_or(le(logits, own), isnan(own)));
  const Var precedes = logical_or(is_better, logical_and(is_no_worse, lt(classes, index)));
  return logical_and(is_class, lt(sum(precedes, dim), k));
}

LOCKSTEP_INLINE Var accuracy(const Var& logits, const Var& labels, const AccuracyOptions& options) {
  if (options.top_k < 1) fail("accuracy: top_k is ", options.top_k, "; give at least 1");
  const LossReduction mean("accuracy", lockstep::Reduction::mean,
                           labelled_sharding("accuracy", logits, labels), logits);
  const Composite composite("accuracy");
  const Var counts = ne(labels, options.ignore_index);
  const Var hits = logical_and(counts, is_among_best(logits, labels, options.top_k));
  // The hits are counted as integers and divided in double, so that no batch is too large to be
  // counted exactly.
  const Var share = mean(cast(sum(hits), DType::float64), cast(sum(counts), DType::float64));
  return with_sharding(cast(share, wide(logits.dtype())), mean.result_sharding());
}

}  // namespace lockstep::detail
