#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "files.hpp"
#include "model.hpp"

// Reads and writes the config.json of Hugging Face's `transformers`.
namespace gpt2 {

/// Returns the settings for which `transformers` has other values too, and this model has not.
inline nlohmann::json fixed_settings() {
  return nlohmann::json::parse(R"({
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": true,
    "scale_attn_by_inverse_layer_idx": false,
    "add_cross_attention": false,
    "tie_word_embeddings": true})");
}

/// Calls `visit(name, field)` for each field of a `Config`.
template <class Visit>
void for_each_field(Config& config, const Visit& visit) {
  visit("vocab_size", config.vocab_size);
  visit("n_positions", config.n_positions);
  visit("n_embd", config.n_embd);
  visit("n_layer", config.n_layer);
  visit("n_head", config.n_head);
  visit("n_inner", config.n_inner);
  visit("embd_pdrop", config.embd_pdrop);
  visit("attn_pdrop", config.attn_pdrop);
  visit("resid_pdrop", config.resid_pdrop);
  visit("layer_norm_epsilon", config.layer_norm_epsilon);
  visit("bos_token_id", config.bos_token_id);
  visit("eos_token_id", config.eos_token_id);
}

inline Config read_config(const std::filesystem::path& path) try {
  auto file = nlohmann::json::parse(read_file(path));
  const nlohmann::json fixed = fixed_settings();
  for (const auto& setting : fixed.items()) {
    const nlohmann::json& value = file[setting.key()];
    if (value.is_null() || value == setting.value()) continue;
    throw std::runtime_error(setting.key() + " is " + value.dump() + ", but GPT-2's is " +
                             setting.value().dump());
  }
  Config config;
  for_each_field(config, [&](const char* name, auto& field) {
    if (!file[name].is_null()) file[name].get_to(field);
  });
  if (file["n_inner"].is_null()) config.n_inner = 4 * config.n_embd;
  if (config.n_layer < 1 || config.n_head < 1 || config.n_embd % config.n_head != 0) {
    throw std::runtime_error("n_layer and n_head must be above 0, and n_head must divide n_embd");
  }
  return config;
} catch (const std::exception& error) {
  throw std::runtime_error("cannot use " + in_quotes(path) + ": " + error.what());
}

inline void write_config(const std::filesystem::path& path, Config config) {
  nlohmann::json file = fixed_settings();
  file["architectures"].push_back("GPT2LMHeadModel");
  for_each_field(config, [&](const char* name, auto field) { file[name] = field; });
  write_file(path, file.dump(2) + '\n');
}

}  // namespace gpt2
