#pragma once

#include <cstdint>

#include "lockstep/ops/reshape.hpp"
#include "lockstep/ops/squeeze.hpp"
#include "lockstep/sharding/rules.hpp"
#include "lockstep/tensor/checks.hpp"

// Checks and reshapes that cross-entropy, NLL loss and accuracy have in common. The scores are
// either [N, C, ...] with labels [N, ...], or [C] with one label.
namespace lockstep::detail {

/// Returns the dimension that holds the classes. Throws if there is no class.
inline int class_dim(const char* operation, const Var& scores) {
  if (scores.dims() == 0 || scores.shape()[scores.dims() > 1 ? 1 : 0] == 0) {
    fail<ShapeError>(operation, ": the input has shape ", scores.shape(),
                     "; it must be [N, C, ...] or [C], with at least one class");
  }
  return scores.dims() > 1 ? 1 : 0;
}

/// Checks scores against their labels, and returns the sharding of a result that has one element
/// for each label.
inline Sharding labelled_sharding(const char* operation, const Var& scores, const Var& labels) {
  check_same_device(operation, {{"input", scores}, {"target", labels}});
  const int dim = class_dim(operation, scores);
  View places = scores.array();
  places.shape.erase(dim);
  places.strides.erase(dim);
  if (labels.shape() != places.shape) {
    fail<ShapeError>(operation, ": the input has shape ", scores.shape(), " but the target ",
                     labels.shape(), "; the classes lie along dimension ", dim,
                     ", so the target must be ", places.shape);
  }
  if (!tracks_sharding()) return {};
  const Var one_class =
      view_of(scores, places, sharding_without_dim(operation, scores, dim, false));
  return elementwise_sharding(operation, Linearity::none, places.shape, {one_class, labels});
}

/// Checks the weights of the classes, and returns them dense and in the scores' wide type. The
/// result is undefined if `weight` is.
inline Var class_weights(const char* operation, const Var& scores, const Var& weight) {
  if (!weight.defined()) return {};
  check_same_device(operation, {{"input", scores}, {"weight", weight}});
  const Shape classes = scores.shape()[class_dim(operation, scores)];
  if (weight.shape() != classes) {
    fail<ShapeError>(operation, ": the weight has shape ", weight.shape(),
                     " for an input of shape ", scores.shape(), "; it must be ", classes,
                     ", one for each class");
  }
  if (needs_graph({weight})) fail(operation, ": class weights have no gradient; detach() them");
  const Sharding sharding = kept_sharding(weight);
  expect_equal(operation, sharding);
  if (sharding.is_from_rows()) {
    fail(operation, ": the class weights are ", describe_sharding(sharding),
         "; pass them as whole(weight), ", "or count the classes with batch_sum");
  }
  note_read(weight);
  return Var(as_row_major(cast(weight, wide(scores.dtype())).array()));
}

/// Returns the scores as a matrix [labels, C]. Channels-last scores need no copy.
inline Var as_score_table(const Var& scores) {
  if (scores.dims() == 2) return scores;
  if (scores.dims() == 1) return unsqueeze(scores, 0);
  Shape order = identity_order(scores.dims());
  order.erase(1);
  order.push_back(1);
  const std::int64_t classes = scores.shape()[1];
  return reshaped("reshape", permuted("permute", scores, order),
                  {scores.numel() / classes, classes});
}

}  // namespace lockstep::detail
