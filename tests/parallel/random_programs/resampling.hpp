#pragma once

#include "parallel/random_programs/elementwise.hpp"
#include "parallel/random_programs/layers.hpp"
#include "parallel/random_programs/reductions.hpp"

namespace lockstep::test::random_programs {

inline Value draw_rectifier(Scope& s) {
  const Value x = s.any();
  const Real y = generic(x) * 3;
  switch (s.below(4)) {
    case 0: return s.like(x, elu(y, 0.5) + relu6(y));
    case 1: return s.like(x, hardswish(y) + hardsigmoid(y));
    case 2: return s.like(x, logsigmoid(y) + softplus(y, 2));
    default: return s.like(x, prelu(y, s.weight({1})));
  }
}

inline Value draw_embedding_loss(Scope& s) {
  const Value x = s.shaped({3});
  const Real other = generic(x * s.weight({3}));
  if (s.mixes(x))
    return s.value(pairwise_distance(transpose(x, 0, 1), transpose(other, 0, 1)), -1, 0);
  if (s.chance(0.2)) return s.like(x, pairwise_distance(x, other, s.one_of({1.0, 2.0})));
  const Real negative = s.chance(0.5) ? randn_like(x) : s.weight({1, 3});
  const Real signs = sign(select(randn_like(x), 1, 0));
  const bool is_triplet = s.chance(0.5);
  return reduced(s, x, [&](Reduction kind) {
    return is_triplet ? triplet_margin_loss(x, other, negative, {.reduction = kind})
                      : cosine_embedding_loss(other, negative, signs, {.reduction = kind});
  });
}

inline Value draw_grid_sample(Scope& s) {
  const Value x = s.shaped({2, 2, 3});
  const Real theta = generic(select(x, 1, 0));
  const Real grid = affine_grid(theta, {theta.size(0), 2, 2, 2});
  const GridSampleOptions options{s.one_of({"bilinear", "bicubic"}),
                                  s.one_of({"zeros", "reflection"})};
  if (s.chance(0.5)) return s.like(x, grid_sample(x, grid, options));
  const bool splits_pixels = s.mixes(x);
  const Real points = unsqueeze(select(grid, 1, 0), 0);
  if (!splits_pixels) return s.moved(x, 2, grid_sample(s.weight({1, 2, 2, 3}), points, options));
  return s.value(
      grid_sample(unsqueeze(transpose(select(x, 1, 0), 0, 1), 0), s.weight({1, 1, 2, 2})), -1, 0);
}

/// Also the relatives of ReLU, and the losses of probabilities and embeddings.
inline Operations resampling_operations() {
  using X = const Real&;
  return {
      {"rectifiers", &draw_rectifier},
      {"embedding losses", &draw_embedding_loss},
      {"affine_grid and grid_sample", &draw_grid_sample},
      layer("glu and prelu", {2, 2},
            [](Scope& s, X x) { return glu(cat({prelu(generic(x), s.weight({2})), x}, -1)); }),
      layer("bilinear and bicubic interpolate", {2, 3, 3},
            [](Scope& s, X x) {
              return interpolate(x, {.size = {2, 4}, .mode = s.one_of({"bilinear", "bicubic"})});
            }),
      elementwise_loss("binary_cross_entropy, kl_div and huber_loss",
                       [](X x, X y, Reduction kind) {
                         const Real p = sigmoid(y);
                         return binary_cross_entropy(sigmoid(x), p, {.reduction = kind}) +
                                kl_div(x, p, {kind}) + huber_loss(x, y, {kind});
                       }),
      {"kl_div with batchmean",
       [](Scope& s) {
         const Value x = s.with_rows();
         return s.crossed(x, cast<Float>(kl_div(x, sin(x), {Reduction::batchmean, true})));
       }},
  };
}

}  // namespace lockstep::test::random_programs
