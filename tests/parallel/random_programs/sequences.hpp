#pragma once

#include <tuple>
#include <utility>

#include "parallel/random_programs/layers.hpp"

namespace lockstep::test::random_programs {

/// Returns a copy of a layer that has the program's own weights and buffers.
template <class M>
M with_state_from(Scope& s, M layer) {
  for (const auto& [name, handle] : detail::inventory_of(layer).tensors) {
    const bool is_buffer = (*handle)->role == detail::Role::buffer;
    *handle = detail::var(is_buffer ? s.buffer(handle->shape()) : s.weight(handle->shape()));
  }
  return layer;
}

/// The layers are made once, since a replica cannot make parameters.
struct SequenceLayers {
  nn::MultiheadAttention<Float> attention{4, 2, {.dropout = 0.3, .add_bias_kv = true}};
  nn::TransformerDecoderLayer<Float> decoder{4, 2, {2, 0.3, "gelu", norm_eps, true}};
  nn::RNN<Float> rnn{4, 2, {.num_layers = 2, .dropout = 0.3}};
  nn::RNNCell<Float> rnn_cell{2, 2};
  nn::GRUCell<Float> gru_cell{2, 2};
  nn::LSTMCell<Float> lstm_cell{2, 2};
  nn::WeightNorm<nn::Linear<Float>> weight_norm{nn::Linear<Float>(4, 2)};
  nn::SpectralNorm<nn::Linear<Float>> spectral_norm{nn::Linear<Float>(2, 2)};
};

inline const SequenceLayers& sequence_layers() {
  static const SequenceLayers layers = [] {
    const detail::Generators::Scope apart_from_any_program(detail::RandomState{});
    return SequenceLayers{};
  }();
  return layers;
}

inline Value draw_multihead(Scope& s) {
  const Value x = s.shaped({3, 4});
  auto attention = with_state_from(s, sequence_layers().attention);
  if (s.chance(0.5)) attention.bias_k = attention.bias_v = Parameter<Float>();
  attention.options.batch_first = s.chance(0.5);
  attention.options.add_zero_attn = s.chance(0.3);
  nn::MultiheadAttentionCallOptions call{.need_weights = s.chance(0.5), .is_causal = s.chance(0.5)};
  if (s.mixes(x)) {
    const Real samples = select(x, 1, 0);
    return s.like(x, std::get<0>(attention(samples, samples, samples, call)));
  }
  if (s.chance(0.5)) call.key_padding_mask = rand_rows(x, {3}) < 0.3;
  if (s.chance(0.3)) call.attn_mask = s.weight({3, 3});
  const int dim = attention.options.batch_first ? 0 : 1;
  const Real keys = transpose(x, 0, dim);
  const auto [y, weights] = attention(s.chance(0.5) ? keys : sin(keys), keys, keys, call);
  return call.need_weights && s.chance(0.5) ? s.like(x, weights) : s.moved(x, dim, y);
}

inline Operations sequence_operations() {
  using X = const Real&;
  return {
      {"MultiheadAttention", &draw_multihead},
      {"TransformerDecoderLayer",
       [](Scope& s) {
         const Value x = s.shaped({3, 4});
         auto decoder = with_state_from(s, sequence_layers().decoder);
         decoder.norm_first = s.chance(0.5);
         return s.like(x, decoder(x, narrow(x, 1, 0, 2), {.tgt_is_causal = true}));
       }},
      {"RNN and cells",
       [](Scope& s) {
         const Value x = s.shaped({3, 4});
         const SequenceLayers& all = sequence_layers();
         const Real y = select(std::get<0>(with_state_from(s, all.rnn)(transpose(x, 0, 1))), 0, -1);
         const Real h = with_state_from(s, all.rnn_cell)(y);
         const Real c = with_state_from(s, all.gru_cell)(y, h);
         return s.like(x, std::get<0>(with_state_from(s, all.lstm_cell)(y, {h, c})));
       }},
      layer("weight norm and spectral norm", {4},
            [](Scope& s, X x) {
              const Real y = with_state_from(s, sequence_layers().weight_norm)(x);
              return with_state_from(s, sequence_layers().spectral_norm)(y);
            }),
      layer("integers, coins and Beta", {2},
            [](Scope&, X x) {
              const distributions::Beta<Float> beta(0.5, 2);
              Real y = x * beta.sample({}, x.device());
              y = y + beta.sample_rows(x, {2});
              y = y * bernoulli_rows(x, 0.7, {1});
              y = y + bernoulli(rand_like(x));
              y = y + cast<Float>(randint_rows(x, -1, 2, {2}));
              return y + cast<Float>(unsqueeze(randperm_rows(x), 1)) / 8;
            }),
      layer("multinomial", {9},
            [](Scope& s, X x) {
              const int samples = s.between(1, 2);
              const Labels own = multinomial(rand_like(x) + 0.1, samples, s.chance(0.5));
              return gather(x, 1, own) + cast<Float>(multinomial_rows(x, s.buffer({3}), 1));
            }),
  };
}

}  // namespace lockstep::test::random_programs
