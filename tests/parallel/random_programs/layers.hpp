#pragma once

#include <tuple>

#include "parallel/random_programs/scope.hpp"

namespace lockstep::test::random_programs {

/// Large, so that a variance near zero does not magnify rounding errors.
inline constexpr double norm_eps = 0.1;

/// A layer on [rows, tail...]. To mix, the rows are moved to the last place.
inline Operation layer(const char* name, const Shape& tail, Real (*f)(Scope&, const Real&)) {
  return {name, [tail, f](Scope& s) {
            const Value x = s.shaped(tail);
            if (x.whole[0] < 3 || tail.dims() < 2 || !s.mixes(x)) return s.like(x, f(s, x));
            return s.value(f(s, transpose(x, 0, -1)), -1, 0);
          }};
}

inline Value draw_matmul(Scope& s) {
  const Value x = s.with_features();
  const int last = x.dim() - 1;
  const bool sums_rows = x.rows == last && s.mixes(x);
  if (x.rows != last || sums_rows) {
    const std::int64_t inner = x.whole[last];
    if (s.chance(0.3)) return s.changed(x, last, matmul(x, s.weight({inner})));
    if (s.chance(0.5)) return s.changed(x, last, matmul(x, s.weight({inner, 2})));
    return s.changed(x, last, linear(x, s.weight({2, inner}), s.optional_weight({2})));
  }
  const std::int64_t inner = x.whole[last - 1];
  return s.changed(x, last - 1, matmul(s.weight(s.one_of({Shape{inner}, Shape{2, inner}})), x));
}

inline Value draw_batched_matmul(Scope& s) {
  const Value x = s.shaped({2, 3});
  if (s.chance(0.5)) return s.like(x, matmul(x, transpose(sin(x), 1, 2)));
  if (s.mixes(x)) return s.like(x, matmul(x, s.weight({x.whole[0], 3, 2})));
  return s.moved(x, 1, matmul(s.weight({2, 1, 2, 2}), x));
}

inline Value draw_attention(Scope& s) {
  const Value x = s.shaped({2, 2, 3});
  AttentionOptions options{
      .dropout_p = s.one_of({0.0, 0.3}), .is_causal = s.chance(0.5), .enable_gqa = true};
  if (s.mixes(x)) {
    const Real sequence = transpose(x, 0, 2);
    return s.moved(x, 2, scaled_dot_product_attention(sequence, sequence, sequence, options));
  }
  if (s.chance(0.3)) options.attn_mask = s.weight({2, 2});
  if (s.chance(0.3)) options.attn_mask = narrow(rand_like(x), 3, 0, 2) < 0.7;
  const Real key = s.chance(0.7) ? sin(narrow(x, 1, 0, s.between(1, 2))) : s.weight({1, 2, 3});
  const Real query = s.chance(0.8) ? Real(x) : s.weight({2, 2, 3});
  return s.like(x, scaled_dot_product_attention(query, key, x, options));
}

inline Value draw_batch_norm(Scope& s) {
  const Value x = s.shaped(s.one_of({Shape{2}, Shape{2, 3}, Shape{2, 2, 2}}));
  const bool training = x.whole.numel() > 2 && s.chance(0.8);
  const Statistic running_mean = s.statistic({2});
  const Statistic running_var = s.statistic({2});
  const Real weight = s.optional_weight({2});
  if (training) s.note_crossing(x);
  return s.like(x, batch_norm(x, running_mean, running_var, weight, s.optional_weight({2}),
                              training, 0.1, norm_eps));
}

inline Value draw_layer_norm(Scope& s) {
  const Value x = s.shaped({2, 3});
  const Shape tail = s.one_of({Shape{3}, Shape{2, 3}});
  if (s.mixes(x)) return s.like(x, layer_norm(x, x.shape(), {}, {}, norm_eps));
  const Real weight = s.optional_weight(tail);
  return s.like(x, layer_norm(x, tail, weight, s.optional_weight(tail), norm_eps));
}

inline Value draw_rms_norm(Scope& s) {
  const Value x = s.shaped({2, 3});
  const Shape tail = s.one_of({Shape{3}, Shape{2, 3}});
  if (s.mixes(x)) return s.like(x, rms_norm(x, x.shape(), {}, norm_eps));
  return s.like(x, rms_norm(x, tail, s.optional_weight(tail), norm_eps));
}

inline Value draw_recurrent(Scope& s, bool is_lstm) {
  const Value x = s.shaped({3, 2});
  const nn::RecurrentOptions options{.num_layers = s.between(1, 2),
                                     .batch_first = s.chance(0.5),
                                     .dropout = s.one_of({0.0, 0.3}),
                                     .bidirectional = s.chance(0.3)};
  const Real steps = options.batch_first ? Real(x) : transpose(x, 0, 1);
  const Labels lengths = s.chance(0.5) ? argmax(select(rand_like(x), 2, 0), 1) + 1 : Labels();
  Real output;
  Real last;
  if (is_lstm) {
    const auto [all, state] = s.lstm(2, options)(steps, lengths);
    output = all;
    last = std::get<0>(state) + std::get<1>(state);
  } else {
    std::tie(output, last) = s.gru(2, options)(steps, lengths);
  }
  return s.chance(0.5) ? s.moved(x, 1, last) : s.moved(x, options.batch_first ? 0 : 1, output);
}

inline Operations layer_operations() {
  using X = const Real&;
  const Shape image{2, 3, 3};
  return {
      {"matmul and linear", &draw_matmul},
      {"batched matmul", &draw_batched_matmul},
      {"scaled_dot_product_attention", &draw_attention},
      {"batch_norm", &draw_batch_norm},
      {"layer_norm", &draw_layer_norm},
      {"rms_norm", &draw_rms_norm},
      {"LSTM", [](Scope& s) { return draw_recurrent(s, true); }},
      {"GRU", [](Scope& s) { return draw_recurrent(s, false); }},
      layer("rand_rows", {2},
            [](Scope&, X x) { return x * rand_rows(x, {1}) + randn_rows(x, {2}); }),
      layer("conv1d", {2, 4},
            [](Scope& s, X x) {
              const Real weight = s.weight({2, 2, 2});
              return conv1d(x, weight, s.optional_weight({2}), 1, 1);
            }),
      layer("conv2d", image,
            [](Scope& s, X x) {
              const int groups = s.between(1, 2);
              const Real weight = s.weight({2, 2 / groups, 2, 2});
              return conv2d(x, weight, s.optional_weight({2}), {2, 1}, 1, 1, groups);
            }),
      layer("conv_transpose2d", image,
            [](Scope& s, X x) {
              const Real weight = s.weight({2, 1, 2, 2});
              return conv_transpose2d(x, weight, s.optional_weight({1}), {1, 2});
            }),
      layer("max_pool2d", image, [](Scope&, X x) { return max_pool2d(generic(x), 2, 1, 1); }),
      layer("avg_pool2d", image,
            [](Scope& s, X x) { return avg_pool2d(x, 2, 2, 1, s.chance(0.5)); }),
      layer("adaptive_avg_pool2d", image,
            [](Scope& s, X x) { return adaptive_avg_pool2d(x, s.between(1, 2)); }),
      layer("interpolate", image,
            [](Scope& s, X x) { return interpolate(x, {.size = {3, s.one_of({4, 6})}}); }),
      layer("pad by mirroring", image,
            [](Scope& s, X x) {
              return pad(x, {1, 0, 0, 1}, s.one_of({"reflect", "replicate", "circular"}));
            }),
      layer("group_norm", image,
            [](Scope& s, X x) {
              const Real weight = s.optional_weight({2});
              const Real bias = s.optional_weight({2});
              return group_norm(x, s.between(1, 2), weight, bias, norm_eps);
            }),
  };
}

}  // namespace lockstep::test::random_programs
