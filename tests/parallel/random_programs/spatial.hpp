#pragma once

#include "parallel/random_programs/layers.hpp"

namespace lockstep::test::random_programs {

inline Value draw_instance_norm(Scope& s) {
  const Value x = s.shaped(s.one_of({Shape{2, 3}, Shape{2, 2, 2}}));
  if (x.whole[0] >= 3 && s.mixes(x)) {
    const Real turned = transpose(x, 0, -1);
    return s.value(instance_norm(turned, {}, {}, {}, {}, true, 0.1, norm_eps), -1, 0);
  }
  const bool tracks = s.chance(0.6);
  const bool uses_input = !tracks || s.chance(0.8);
  const Statistic running_mean = tracks ? s.statistic({2}) : Statistic();
  const Statistic running_var = tracks ? s.statistic({2}) : Statistic();
  const Real weight = s.optional_weight({2});
  if (tracks && uses_input) s.note_crossing(x);
  return s.like(x, instance_norm(x, running_mean, running_var, weight, s.optional_weight({2}),
                                 uses_input, 0.1, norm_eps));
}

/// The rows may lie along any dimension, also one whose indices share a draw.
inline Value draw_dropout_of_slices(Scope& s) {
  const Value x = s.with_features();
  if (x.dim() >= 2 && s.chance(0.5)) return s.like(x, dropout2d(x, 0.3));
  return s.like(x, stochastic_depth(x, 0.3, s.one_of({"row", "row", "batch"})));
}

inline Operations spatial_operations() {
  using X = const Real&;
  const Shape volume{2, 3, 2, 2};
  return {
      {"instance_norm", &draw_instance_norm},
      {"dropout2d and stochastic_depth", &draw_dropout_of_slices},
      layer("conv3d and conv_transpose3d", volume,
            [](Scope& s, X x) {
              const int groups = s.between(1, 2);
              const Real weight = s.weight({2, 2 / groups, 2, 1, 1});
              const Real bias = s.optional_weight({2});
              if (s.chance(0.3)) return conv_transpose3d(x, weight, bias, 1, 0, 0, groups);
              return conv3d(x, weight, bias, {2, 1, 1}, {1, 0, 0}, 1, groups);
            }),
      layer("conv_transpose1d", {2, 3},
            [](Scope& s, X x) {
              const Real weight = s.weight({2, 1, 2});
              return conv_transpose1d(x, weight, s.optional_weight({1}), 2);
            }),
      layer("pooling of signals", {2, 5},
            [](Scope& s, X x) {
              if (s.chance(0.25)) return max_pool1d(generic(x), 2, 1, 1);
              if (s.chance(0.33)) return adaptive_max_pool1d(generic(x), 2);
              return s.chance(0.5) ? avg_pool1d(x, 2, 2, 1)
                                   : adaptive_avg_pool1d(x, s.between(1, 2));
            }),
      layer("pooling of volumes", volume,
            [](Scope& s, X x) {
              if (s.chance(0.25)) return max_pool3d(generic(x), 2, 1, 1);
              if (s.chance(0.33)) return adaptive_max_pool3d(generic(x), 2);
              return s.chance(0.5) ? avg_pool3d(x, 2, 2, 1)
                                   : adaptive_avg_pool3d(x, s.between(1, 2));
            }),
      layer("pixel_shuffle and pixel_unshuffle", {4, 1, 2},
            [](Scope& s, X x) {
              const Real y = sin(pixel_shuffle(x, 2));
              return s.chance(0.5) ? y : pixel_unshuffle(y, 2);
            }),
  };
}

}  // namespace lockstep::test::random_programs
