#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <lockstep/lockstep.hpp>
#include <ostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "model.hpp"
#include "tokenizer.hpp"
#include "utf8.hpp"

// Continues a prompt, one token at a time.
namespace gpt2 {

struct Sampling {
  std::int64_t tokens = 100;
  double temperature = 1;   ///< At 0, the likeliest token is taken.
  std::int64_t top_k = 50;  ///< Only so many of the likeliest tokens can be drawn, or with 0, all.
  std::int64_t seed = 0;
};

/// Draws on the host from a generator of its own, so that a sample leaves a training run's random
/// numbers alone.
inline std::int64_t draw_token(const ls::Tensor<float>& logits, const Sampling& sampling,
                               std::mt19937_64& generator) {
  std::int64_t count = logits.numel();
  if (sampling.top_k > 0) count = std::min(count, sampling.top_k);
  const auto [values, indices] = topk(logits, sampling.temperature == 0 ? 1 : count);
  const std::vector<float> best = values.to_vector();
  if (!std::isfinite(best.front())) {
    throw std::runtime_error("a logit is " + std::to_string(best.front()) +
                             ", so the model's weights are damaged or its training diverged");
  }
  if (best.size() == 1) return indices.item();
  std::vector<double> weights(best.begin(), best.end());
  for (double& weight : weights) weight = std::exp((weight - best.front()) / sampling.temperature);
  std::discrete_distribution<std::int64_t> choice(weights.begin(), weights.end());
  return select(indices, 0, choice(generator)).item();
}

inline void check_prompt(const Tokens& prompt, const Config& config) {
  if (std::ssize(prompt) <= config.n_positions) return;
  throw std::runtime_error("the prompt has " + std::to_string(prompt.size()) +
                           " tokens, but the model's context is " +
                           std::to_string(config.n_positions) + "; shorten the prompt");
}

/// Calls `emit` with each token that follows the prompt, up to and including an end of text. The
/// model must be in evaluation mode.
template <class T>
void generate(const GPT2<T>& model, Tokens tokens, const Sampling& sampling,
              const std::function<void(std::int64_t)>& emit) {
  const ls::NoGrad no_grad;
  const Config& config = model.config;
  const ls::Device device = model.wte.weight.device();
  std::mt19937_64 generator(sampling.seed);
  std::vector<Cache<T>> caches(config.n_layer);
  if (tokens.empty()) tokens.push_back(config.bos_token_id);
  std::int64_t unseen = std::ssize(tokens);

  for (std::int64_t i = 0; i < sampling.tokens; ++i) {
    if (caches.front().length() == config.n_positions) {
      // The keys and values depend on their positions, so a full cache cannot slide. It starts
      // again from the later half of the context.
      caches.assign(config.n_layer, {});
      unseen = (config.n_positions + 1) / 2;
    }
    const auto input =
        ls::tensor<std::int64_t>(Tokens(tokens.end() - unseen, tokens.end()), {1, unseen}, device);
    const auto logits = ls::cast<float>(flatten(model(input, caches.data()))).to("cpu");
    tokens.push_back(draw_token(logits, sampling, generator));
    unseen = 1;
    emit(tokens.back());
    if (tokens.back() == config.eos_token_id) break;
  }
}

/// Prints the prompt, and then its continuation as that is generated.
template <class T>
void print_sample(std::ostream& out, const GPT2<T>& model, const Tokenizer& tokenizer,
                  const Tokens& prompt, const Sampling& sampling) {
  Utf8Decoder decoder;
  for (const std::int64_t token : prompt) out << decoder.add(tokenizer.decode(token));
  generate(model, prompt, sampling, [&](std::int64_t token) {
    if (token != model.config.eos_token_id) out << decoder.add(tokenizer.decode(token));
    out.flush();
  });
  out << decoder.finish() << '\n' << std::flush;
}

}  // namespace gpt2
