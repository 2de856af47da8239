#pragma once

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "../support/options.hpp"
#include "sampling.hpp"

// The options of the commands. examples/gpt2.sh lists them too.
namespace gpt2 {

struct GenerateOptions {
  std::string model = "distilbert/distilgpt2";
  std::string prompt;
  Sampling sampling;
  std::string format = "text";
  std::string dtype = "fp32";
  std::string devices = "auto";
};

/// A number that starts at 0 or -1 has a default that depends on the other options.
struct TrainOptions {
  std::string text;
  std::optional<std::string> model;
  std::int64_t adapter_rank = 0;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t heads = 0;
  std::optional<std::string> tokenizer;
  std::int64_t steps = 0;
  std::int64_t batch_size = 0;
  std::int64_t accumulate = 1;
  std::int64_t context = 0;
  double lr = 0;
  std::int64_t warmup = -1;
  double dropout = -1;
  std::string shuffle = "yes";
  std::int64_t validate_every = 0;
  std::optional<std::string> prompt;
  std::int64_t tokens = 64;
  std::string output = "build/gpt2";
  std::string checkpoint;
  std::int64_t seed = 0;
  std::string dtype = "fp32";
  std::string sharded = "no";
  std::string recompute = "no";
  std::optional<std::string> devices;
};

inline void add_seed(CLI::App& app, std::int64_t& seed, const std::string& help) {
  example::add_integer(app, "--seed", seed, help, 0, std::numeric_limits<std::int64_t>::max());
}

inline void add_model(CLI::App& app, std::string& model) {
  example::add_text(app, "--model", "NAME", model,
                    "distilbert/distilgpt2 (the default), openai-community/gpt2, or a folder");
}

inline void add_options(CLI::App& app, GenerateOptions& options) {
  Sampling& sampling = options.sampling;
  add_model(app, options.model);
  example::add_text(app, "--prompt", "TEXT", options.prompt, "to continue (default: none)");
  example::add_integer(app, "--tokens", sampling.tokens, "the most tokens to add (default: 100)",
                       0);
  example::add_checked(app, "--temperature", "T", "0 takes the likeliest token (default: 1)",
                       "a number from 0 up", [&sampling](const std::string& text) {
                         return example::parse_decimal(text, sampling.temperature) &&
                                std::isfinite(sampling.temperature) && sampling.temperature >= 0;
                       });
  example::add_integer(app, "--top-k", sampling.top_k,
                       "draw from the N likeliest tokens, or with 0 from all (default: 50)", 0);
  add_seed(app, sampling.seed, "of the draws (default: 0)");
  example::add_choice(app, "--format", "FORMAT", options.format, {"text", "ids"},
                      "text, or ids for the tokens' numbers (default: text)");
  example::add_choice(app, "--dtype", "TYPE", options.dtype, {"fp32", "bf16", "fp16"},
                      "fp32, bf16 or fp16 (default: fp32)");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "the first of these is used (default: auto)");
}

inline void add_options(CLI::App& app, TrainOptions& options) {
  example::add_text(app, "--text", "FILE", options.text, "to train on");
  example::add_text(app, "--model", "NAME", options.model,
                    "to fine-tune, named as for generate (default: train from scratch)");
  example::add_integer(app, "--adapter-rank", options.adapter_rank,
                       "freeze the model, and train low-rank adapters (default: 0, for none)", 0);
  example::add_integer(app, "--layers", options.layers, "from scratch (default: 4)");
  example::add_integer(app, "--width", options.width, "from scratch (default: 128)");
  example::add_integer(app, "--heads", options.heads, "from scratch (default: 4)");
  example::add_text(app, "--tokenizer", "NAME", options.tokenizer,
                    "from scratch, use this model's (default: a token for each byte)");
  example::add_integer(app, "--steps", options.steps,
                       "of the optimizer (default: 1000, or 100 to fine-tune)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "windows in a batch, over all devices (default: 8, or 4 to fine-tune)");
  example::add_integer(app, "--accumulate", options.accumulate, "batches in a step (default: 1)");
  example::add_integer(app, "--context", options.context,
                       "tokens in a window (default: 64, or up to 128 to fine-tune)");
  example::add_positive(app, "--lr", "RATE", options.lr,
                        "AdamW's peak (default: 0.002, 0.0001 to fine-tune, 0.001 for adapters)");
  example::add_integer(app, "--warmup", options.warmup,
                       "steps to the peak, before the cosine decay (default: a tenth of all)", 0);
  example::add_checked(app, "--dropout", "P", "(default: the model's, or 0 from scratch)",
                       "a number from 0 to below 1", [&options](const std::string& text) {
                         return example::parse_decimal(text, options.dropout) &&
                                options.dropout >= 0 && options.dropout < 1;
                       });
  example::add_choice(app, "--shuffle", "CHOICE", options.shuffle, {"yes", "no"},
                      "yes, or no for the text's own order (default: yes)");
  example::add_integer(app, "--validate-every", options.validate_every,
                       "steps between validations, samples and saves (default: a fifth of all)");
  example::add_text(app, "--prompt", "TEXT", options.prompt,
                    "of the samples (default: the start of the text)");
  example::add_integer(app, "--tokens", options.tokens, "in a sample; 0 for none (default: 64)", 0);
  example::add_text(app, "--output", "DIR", options.output,
                    "for the result and its losses.csv (default: build/gpt2)");
  example::add_text(app, "--checkpoint", "FILE", options.checkpoint,
                    "save after each validation and on Ctrl-C; resume if FILE exists");
  add_seed(app, options.seed, "of the new weights, the order and dropout (default: 0)");
  example::add_choice(app, "--dtype", "TYPE", options.dtype, {"fp32", "bf16", "fp16"},
                      "fp32, or bf16 or fp16 for mixed precision (default: fp32)");
  example::add_switch(app, "--sharded", options.sharded,
                      "yes to share AdamW's state out among the devices (default: no)");
  example::add_switch(app, "--recompute", options.recompute,
                      "yes to keep only each block's input for backward (default: no)");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "each process's (default: its share of the GPUs, else of the cores)");
}

/// Refuses options that contradict each other, and fills in the defaults that need no model.
inline TrainOptions completed(TrainOptions options) {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds) throw CLI::ValidationError(rule);
  };
  const bool is_new = !options.model;
  require(!options.text.empty(), "--text must name a file");
  require(!options.output.empty(), "--output must name a folder");
  require(!is_new || options.adapter_rank == 0, "--adapter-rank needs a --model to adapt");
  require(is_new || (options.layers + options.width + options.heads == 0 && !options.tokenizer),
          "--layers, --width, --heads and --tokenizer describe a new model, so not a --model");

  if (options.layers == 0) options.layers = 4;
  if (options.width == 0) options.width = 128;
  if (options.heads == 0) options.heads = 4;
  if (options.steps == 0) options.steps = is_new ? 1000 : 100;
  if (options.batch_size == 0) options.batch_size = is_new ? 8 : 4;
  if (options.context == 0 && is_new) options.context = 64;
  if (options.lr == 0) options.lr = is_new ? 2e-3 : options.adapter_rank > 0 ? 1e-3 : 1e-4;
  if (options.warmup < 0) options.warmup = options.steps / 10;
  if (options.dropout < 0 && is_new) options.dropout = 0;
  if (options.validate_every == 0) options.validate_every = (options.steps + 4) / 5;
  require(options.width % options.heads == 0, "--heads is " + std::to_string(options.heads) +
                                                  ", which does not divide the --width of " +
                                                  std::to_string(options.width));
  return options;
}

}  // namespace gpt2
