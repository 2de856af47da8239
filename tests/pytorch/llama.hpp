#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "pytorch/request.hpp"

// A Llama-style model, the twin of that in test_llama.py.
namespace peer::llama {

constexpr std::int64_t tokens = 37;
constexpr std::int64_t width = 48;
constexpr std::int64_t head_size = 8;
constexpr std::int64_t key_heads = 2;
constexpr nn::LinearOptions no_bias{.bias = false};

/// Turns pairs of elements of `x`, which is [batch, heads, length, head_size], by angles that grow
/// with the position.
template <class T>
Tensor<T> rotated(const Tensor<T>& x) {
  const auto count = [&](std::int64_t end) { return cast<double>(arange(0, end, x.device())); };
  const auto rates = exp(count(head_size / 2) * (-2 * std::log(10000.0) / head_size));
  const auto angles = unsqueeze(count(x.size(2)), 1) * rates;
  const auto cosine = cast<T>(cos(angles));
  const auto sine = cast<T>(sin(angles));
  const auto halves = chunk(x, 2, -1);
  return cat({halves[0] * cosine - halves[1] * sine, halves[1] * cosine + halves[0] * sine}, -1);
}

template <class T>
struct Block {
  nn::RMSNorm<T> attention_norm{width, {.eps = 1e-5}};
  nn::Linear<T> query{width, width, no_bias};
  nn::Linear<T> key{width, key_heads* head_size, no_bias};
  nn::Linear<T> value{width, key_heads* head_size, no_bias};
  nn::Linear<T> out{width, width, no_bias};
  nn::RMSNorm<T> mlp_norm{width, {.eps = 1e-5}};
  nn::Linear<T> gate{width, 2 * width, no_bias};
  nn::Linear<T> up{width, 2 * width, no_bias};
  nn::Linear<T> down{2 * width, width, no_bias};
  LOCKSTEP_MODULE(attention_norm, query, key, value, out, mlp_norm, gate, up, down)

  Tensor<T> forward(Tensor<T> x) const {
    const auto normed = attention_norm(x);
    const auto heads_of = [&](const nn::Linear<T>& layer) {
      return transpose(reshape(layer(normed), {x.size(0), x.size(1), -1, head_size}), 1, 2);
    };
    const auto attended =
        scaled_dot_product_attention(rotated(heads_of(query)), rotated(heads_of(key)),
                                     heads_of(value), {.is_causal = true, .enable_gqa = true});
    x = x + out(flatten(transpose(attended, 1, 2), 2));
    const auto hidden = mlp_norm(x);
    return x + down(silu(gate(hidden)) * up(hidden));
  }
};

template <class T>
struct Model {
  nn::Embedding<T> embed{tokens, width};
  std::vector<Block<T>> blocks = std::vector<Block<T>>(2);
  nn::RMSNorm<T> norm{width, {.eps = 1e-5}};
  nn::Linear<T> head{width, tokens, no_bias};
  LOCKSTEP_MODULE(embed, blocks, norm, head)

  Tensor<T> forward(const Tensor<std::int64_t>& indices) const {
    Tensor<T> x = embed(indices);
    for (const Block<T>& block : blocks) x = block(x);
    return head(norm(x));
  }
};

template <class T>
void reply_logits_and_gradients(Typed<T>& a) {
  DataParallel net(Model<T>{}, {.devices = test::replicas(static_cast<int>(a.n("devices")))});
  load(a.text("weights"), net);
  const auto logits = net(a.indices("x"));
  cross_entropy(transpose(logits, 1, 2), a.indices("y")).backward();
  a.reply("logits", logits.detach());
  for (const auto& [name, parameter] : net.named_parameters()) {
    a.reply("grad." + name, parameter.grad()->clone());
  }
}

}  // namespace peer::llama
