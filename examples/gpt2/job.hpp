#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "config.hpp"
#include "files.hpp"
#include "options.hpp"
#include "published.hpp"
#include "sampling.hpp"
#include "tokenizer.hpp"
#include "windows.hpp"

// Reads and checks all that a training run needs, before any weights are made.
namespace gpt2 {

/// What a resumed run must have in common with the saved one. It is a part of the checkpoint.
struct FixedOptions {
  ls::State values;

  ls::State state_dict() const { return values; }
  void load_state_dict(const ls::State& saved) const {
    const auto changed = std::find_if(values.begin(), values.end(), [&](const auto& entry) {
      return saved.at(entry.first) != entry.second;
    });
    if (changed == values.end()) return;
    throw std::runtime_error("the checkpoint's --" + changed->first + " is " +
                             saved.at(changed->first) + ", not " + changed->second +
                             "; give the saved run's options, or another --checkpoint");
  }
};

struct Job {
  std::optional<std::filesystem::path> base;  ///< The folder of the model to fine-tune.
  Config config;
  Tokenizer tokenizer;
  std::int64_t context;
  Windows windows;
  Tokens prompt;
  FixedOptions fixed;
};

inline Config config_from_scratch(const TrainOptions& options, const Tokenizer& tokenizer,
                                  std::int64_t context) {
  const Tokens ends = tokenizer.encode(end_of_text);
  if (ends.size() != 1) {
    throw std::runtime_error(std::string("the --tokenizer has no token ") + end_of_text +
                             ", which ends a text; list it in the added_tokens of tokenizer.json");
  }
  const std::int64_t end = ends.front();
  return {.vocab_size = tokenizer.size(),
          .n_positions = context,
          .n_embd = options.width,
          .n_layer = options.layers,
          .n_head = options.heads,
          .bos_token_id = end,
          .eos_token_id = end};
}

inline FixedOptions fixed_options(const TrainOptions& options, const Config& config,
                                  std::int64_t context, const Tokens& text) {
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, over whole tokens.
  for (const std::int64_t token : text) hash = (hash ^ token) * 0x100000001B3;
  ls::State values;
  values.set("text", std::to_string(text.size()) + " tokens with hash " + std::to_string(hash))
      .set("model", options.model.value_or("none"))
      .set("adapter-rank", options.adapter_rank)
      .set("layers", config.n_layer)
      .set("width", config.n_embd)
      .set("heads", config.n_head)
      .set("context", context)
      .set("lr", options.lr)
      .set("dtype", options.dtype);
  return {values};
}

inline Job prepare_job(const TrainOptions& options) {
  const std::string text = read_text(options.text);
  std::optional<std::filesystem::path> base;
  if (options.model) base = model_folder(*options.model, Needed::all);
  if (base && std::filesystem::exists(options.output) && equivalent(*base, options.output)) {
    throw std::runtime_error("the result would overwrite the --model in " + in_quotes(*base) +
                             "; name another --output");
  }
  Config config = base ? read_config(*base / "config.json") : Config{};
  Tokenizer tokenizer(base ? read_vocabulary(*base)
                      : options.tokenizer
                          ? read_vocabulary(model_folder(*options.tokenizer, Needed::tokenizer))
                          : byte_vocabulary());

  const std::int64_t context =
      options.context > 0 ? options.context : std::min<std::int64_t>(128, config.n_positions);
  if (!base) config = config_from_scratch(options, tokenizer, context);
  if (context > config.n_positions) {
    throw std::runtime_error("--context is " + std::to_string(context) +
                             ", but the model's context is " + std::to_string(config.n_positions) +
                             "; lower it");
  }
  if (options.dropout >= 0) {
    config.embd_pdrop = config.attn_pdrop = config.resid_pdrop = options.dropout;
  }

  const Tokens tokens = tokenizer.encode(text);
  Windows windows = cut_into_windows(tokens, context, options.batch_size);
  const Tokens prompt =
      options.prompt ? tokenizer.encode(*options.prompt)
                     : Tokens(tokens.begin(), tokens.begin() + std::min<std::int64_t>(context, 6));
  check_prompt(prompt, config);
  return {base,
          config,
          std::move(tokenizer),
          context,
          std::move(windows),
          prompt,
          fixed_options(options, config, context, tokens)};
}

}  // namespace gpt2
