#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <stdexcept>
#include <vector>

// GPT-2. The members have the names that the published weights use.
namespace gpt2 {

namespace ls = lockstep;
namespace nn = lockstep::nn;

/// The names and defaults are those of `GPT2Config` in Hugging Face's `transformers`.
struct Config {
  std::int64_t vocab_size = 50257;
  std::int64_t n_positions = 1024;
  std::int64_t n_embd = 768;
  std::int64_t n_layer = 12;
  std::int64_t n_head = 12;
  std::int64_t n_inner = 4 * n_embd;
  double embd_pdrop = 0.1;
  double attn_pdrop = 0.1;
  double resid_pdrop = 0.1;
  double layer_norm_epsilon = 1e-5;
  std::int64_t bos_token_id = 50256;
  std::int64_t eos_token_id = 50256;
};

/// One layer's keys and values of the tokens so far, each [batch, heads, length, head size].
template <class T>
struct Cache {
  ls::Tensor<T> keys;
  ls::Tensor<T> values;

  std::int64_t length() const { return keys.defined() ? keys.size(2) : 0; }
};

/// A low-rank adapter (LoRA): a change to a linear layer's weight that is the product of two thin
/// matrices. It starts at zero.
template <class T>
struct Adapter {
  Adapter(const nn::Linear<T>& layer, std::int64_t rank)
      : down(layer.in_features, rank, {.bias = false}),
        up(rank, layer.out_features, {.bias = false}) {
    nn::init::zeros_(up.weight);
  }

  ls::Tensor<T> forward(const ls::Tensor<T>& x) const { return up(down(x)); }

  nn::Linear<T> down;
  nn::Linear<T> up;
  LOCKSTEP_MODULE(down, up)
};

template <class T>
struct SelfAttention {
  explicit SelfAttention(const Config& config)
      : heads(config.n_head),
        attn_pdrop(config.attn_pdrop),
        c_attn(config.n_embd, 3 * config.n_embd),
        c_proj(config.n_embd, config.n_embd),
        drop{config.resid_pdrop} {}

  std::int64_t heads;
  double attn_pdrop;
  nn::Linear<T> c_attn;
  nn::Linear<T> c_proj;
  nn::Dropout drop;
  std::optional<Adapter<T>> adapter;  ///< Of `c_attn`.
  LOCKSTEP_MODULE(c_attn, c_proj, drop, adapter)

  ls::Tensor<T> forward(const ls::Tensor<T>& x, Cache<T>* cache) const {
    const auto split_heads = [&](const ls::Tensor<T>& t) {
      return transpose(reshape(t, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
    };
    const auto qkv = chunk(adapter ? c_attn(x) + (*adapter)(x) : c_attn(x), 3, -1);
    const auto q = split_heads(qkv[0]);
    auto k = split_heads(qkv[1]);
    auto v = split_heads(qkv[2]);

    // A token that follows those of the cache sees them all, so it needs no mask.
    const bool follows = cache != nullptr && cache->length() > 0;
    if (follows) {
      k = ls::cat({cache->keys, k}, 2);
      v = ls::cat({cache->values, v}, 2);
    }
    if (cache != nullptr) *cache = {k, v};

    const auto y = scaled_dot_product_attention(
        q, k, v, {.dropout_p = is_training() ? attn_pdrop : 0, .is_causal = !follows});
    return drop(c_proj(reshape(transpose(y, 1, 2), x.shape())));
  }
};

template <class T>
struct MLP {
  explicit MLP(const Config& config)
      : c_fc(config.n_embd, config.n_inner),
        c_proj(config.n_inner, config.n_embd),
        drop{config.resid_pdrop} {}

  nn::Linear<T> c_fc;
  nn::Linear<T> c_proj;
  nn::Dropout drop;
  LOCKSTEP_MODULE(c_fc, c_proj, drop)

  ls::Tensor<T> forward(const ls::Tensor<T>& x) const {
    return drop(c_proj(gelu(c_fc(x), "tanh")));
  }
};

template <class T>
struct Block {
  explicit Block(const Config& config)
      : ln_1(config.n_embd, {.eps = config.layer_norm_epsilon}),
        attn(config),
        ln_2(config.n_embd, {.eps = config.layer_norm_epsilon}),
        mlp(config) {}

  nn::LayerNorm<T> ln_1;
  SelfAttention<T> attn;
  nn::LayerNorm<T> ln_2;
  MLP<T> mlp;
  LOCKSTEP_MODULE(ln_1, attn, ln_2, mlp)

  ls::Tensor<T> forward(ls::Tensor<T> x, Cache<T>* cache) const {
    x = x + attn(ln_1(x), cache);
    return x + mlp(ln_2(x));
  }
};

template <class T>
struct GPT2 {
  explicit GPT2(const Config& settings)
      : config(settings),
        wte(config.vocab_size, config.n_embd),
        wpe(config.n_positions, config.n_embd),
        drop{config.embd_pdrop},
        ln_f(config.n_embd, {.eps = config.layer_norm_epsilon}),
        lm_head(config.n_embd, config.vocab_size, {.bias = false}) {
    for (std::int64_t i = 0; i < config.n_layer; ++i) h.emplace_back(config);
    lm_head.weight = wte.weight;
  }

  Config config;
  bool recomputes = false;  ///< Whether a block keeps only its input, and runs again in backward.
  nn::Embedding<T> wte;
  nn::Embedding<T> wpe;
  nn::Dropout drop;
  std::vector<Block<T>> h;
  nn::LayerNorm<T> ln_f;
  nn::Linear<T> lm_head;
  LOCKSTEP_MODULE(wte, wpe, drop, h, ln_f, lm_head)

  /// Maps tokens [batch, length] to the logits of the next ones, [batch, length, vocab_size].
  ///
  /// With `caches`, one for each layer, it returns only the last position's logits. The first call
  /// then takes the prompt, and each later call one more token.
  ls::Tensor<T> forward(const ls::Tensor<std::int64_t>& tokens, Cache<T>* caches = nullptr) const {
    const std::int64_t past = caches != nullptr ? caches->length() : 0;
    if (past > 0 && tokens.size(1) > 1) throw std::logic_error("a cache takes one token at a time");
    const auto positions = ls::arange(past, past + tokens.size(1), tokens.device());
    auto x = drop(wte(tokens) + wpe(positions));
    for (std::size_t i = 0; i < h.size(); ++i) {
      Cache<T>* cache = caches != nullptr ? caches + i : nullptr;
      x = recomputes && cache == nullptr ? ls::recompute(h[i], x, cache) : h[i](x, cache);
    }
    if (caches != nullptr) x = narrow(x, 1, x.size(1) - 1, 1);
    return lm_head(ln_f(x));
  }
};

/// Returns a model with GPT-2's initial weights. Those that add to the residual stream are smaller
/// in a deeper model, so that the stream's variance does not grow with the depth.
template <class T>
GPT2<T> new_model(const Config& config) {
  auto model = nn::skip_init<GPT2<T>>(config);
  const double residual = 0.02 / std::sqrt(2.0 * double(config.n_layer));
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.dim() == 2) {
      nn::init::normal_(parameter, 0, name.ends_with("c_proj.weight") ? residual : 0.02);
    } else if (name.ends_with("bias")) {
      nn::init::zeros_(parameter);
    }
  }
  return model;
}

/// Freezes the model, and gives each layer's attention an adapter to train instead.
template <class T>
void add_adapters(GPT2<T>& model, std::int64_t rank) {
  model.requires_grad(false);
  for (Block<T>& block : model.h) block.attn.adapter.emplace(block.attn.c_attn, rank);
}

/// Returns the mean cross-entropy of predicting `targets`, the tokens that follow `inputs`.
template <class T>
ls::Tensor<float> next_token_loss(const GPT2<T>& model, const ls::Tensor<std::int64_t>& inputs,
                                  const ls::Tensor<std::int64_t>& targets) {
  return cross_entropy(flatten(model(inputs), 0, 1), flatten(targets));
}

}  // namespace gpt2
