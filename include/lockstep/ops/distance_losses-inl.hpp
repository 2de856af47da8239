#pragma once

#include <algorithm>

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/distance_losses.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/map.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

inline ReducedDims last_of_dims(int dims, bool keepdim) {
  return ReducedDims::only(std::max(dims - 1, 0), keepdim);
}

/// The rule for a function of the vectors along the last dimension of broadcast operands.
inline Sharding embeddings_sharding(const char* operation, Vars operands, bool keepdim) {
  const Shape shape = broadcast_shape(operation, operands);
  const View all{nullptr, operands[0].dtype(), shape, row_major_strides(shape)};
  const Sharding elements =
      elementwise_sharding(operation, Linearity::none, shape, specs_of(operands));
  return reduction_sharding(operation, {all, elements}, last_of_dims(shape.dims(), keepdim), false);
}

/// Takes the 2-norm in one pass over `x`, and its gradient in another. That is 0 for a zero vector.
inline Var embedding_lengths(const Var& x, ReducedDims dims) {
  if (x.numel() == 0) return sum(x, dims);
  const Var squares(reduced_array(Reduce::sum_squares, x.array(), dims, DType::float64));
  Var y = cast(sqrt(squares), x.dtype());
  record("norm", y, {x}, {x, y}, [dims](BackwardContext& b) {
    const Var input = b.saved(0);
    const Var lengths = b.saved(1);
    const Var factors = div(b.grad(), where(eq(lengths, 0), 1, lengths));
    b.set(0, mul(input, unreduced(factors, dims, input.shape())));
  });
  return y;
}

/// A step of a composite operation, whose result has the wide type.
inline Var embedding_distances(const Var& x1, const Var& x2, double p, double eps, bool keepdim) {
  const Var difference = add(sub(widened(x1), widened(x2)), eps);
  if (p != 2) return norm(difference, p, -1, keepdim);
  return embedding_lengths(difference, last_of_dims(difference.dims(), keepdim));
}

LOCKSTEP_INLINE Var pairwise_distance(const Var& x1, const Var& x2, double p, double eps,
                                      bool keepdim) {
  const Sharding sharding = embeddings_sharding("pairwise_distance", {x1, x2}, keepdim);
  const Composite composite("pairwise_distance");
  return with_sharding(cast(embedding_distances(x1, x2, p, eps, keepdim), x1.dtype()), sharding);
}

LOCKSTEP_INLINE Var triplet_margin_loss(const Var& anchor, const Var& positive, const Var& negative,
                                        const TripletMarginOptions& options) {
  constexpr const char* name = "triplet_margin_loss";
  if (!(options.margin > 0)) fail(name, ": margin is ", options.margin, "; it must be positive");
  if (anchor.dims() != positive.dims() || anchor.dims() != negative.dims()) {
    fail<ShapeError>(name, ": the anchor has shape ", anchor.shape(), ", the positive ",
                     positive.shape(), " and the negative ", negative.shape(),
                     "; give them equally many dimensions, with unsqueeze");
  }
  const LossReduction reduce(name, options.reduction,
                             embeddings_sharding(name, {anchor, positive, negative}, false),
                             anchor);
  const Composite composite(name);
  const auto distances = [&](const Var& a, const Var& b) {
    return embedding_distances(a, b, options.p, options.eps, false);
  };
  const Var near = distances(anchor, positive);
  Var far = distances(anchor, negative);
  if (options.swap) far = minimum(far, distances(positive, negative));
  return reduce(clamp(sub(add(near, options.margin), far), 0, {}));
}

LOCKSTEP_INLINE Var cosine_embedding_loss(const Var& input1, const Var& input2, const Var& target,
                                          const CosineEmbeddingOptions& options) {
  constexpr const char* name = "cosine_embedding_loss";
  check_same_device(name, {{"input1", input1}, {"input2", input2}, {"target", target}});
  if (target.dims() > 1 || input1.dims() != target.dims() + 1 || input2.dims() != input1.dims()) {
    fail<ShapeError>(name, ": the inputs have shapes ", input1.shape(), " and ", input2.shape(),
                     " and the target ", target.shape(), "; give [N, D] with [N], or [D] with []");
  }
  Shape shape = broadcast_shape(name, {input1, input2});
  shape.erase(target.dims());
  const View pairs{nullptr, input1.dtype(), shape, row_major_strides(shape)};
  const Sharding of_pairs = embeddings_sharding(name, {input1, input2}, false);
  const LossReduction reduce(
      name, options.reduction,
      elementwise_sharding(name, Linearity::none, broadcast_shapes(name, shape, target.shape()),
                           {TensorSpec(pairs, of_pairs), target}),
      input1);
  const Composite composite(name);
  const Var x1 = widened(input1);
  const Var x2 = widened(input2);
  const ReducedDims last = last_of_dims(x1.dims(), false);
  const auto length = [&](const Var& x) {
    return sqrt(add(square(embedding_lengths(x, last)), 1e-12F));
  };
  const Var cosines = div(sum(mul(x1, x2), last), mul(length(x1), length(x2)));
  const Var signs = cast(target, x1.dtype());
  const Var apart = where(eq(signs, -1), clamp(sub(cosines, options.margin), 0, {}), 0);
  return reduce(where(eq(signs, 1), sub(1, cosines), apart));
}

}  // namespace lockstep::detail
