// GPT-2: continues a prompt with a published model, fine-tunes one, or trains one from scratch.

#include <CLI/CLI.hpp>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <string>

#include "../support/options.hpp"
#include "config.hpp"
#include "files.hpp"
#include "job.hpp"
#include "options.hpp"
#include "processes.hpp"
#include "published.hpp"
#include "sampling.hpp"
#include "tokenizer.hpp"
#include "training.hpp"
#include "weights.hpp"

namespace {

template <class T>
int continue_prompt(const gpt2::GenerateOptions& options) {
  const lockstep::Device device = lockstep::devices(options.devices).front();
  const auto folder = gpt2::model_folder(options.model, gpt2::Needed::all);
  const gpt2::Config config = gpt2::read_config(folder / "config.json");
  const gpt2::Tokenizer tokenizer(gpt2::read_vocabulary(folder));
  const gpt2::Tokens prompt = tokenizer.encode(options.prompt);
  gpt2::check_prompt(prompt, config);

  auto model = gpt2::load_model<T>(folder, config, /*master_weights=*/false);
  model.to(device).eval();
  if (options.format == "text") {
    gpt2::print_sample(std::cout, model, tokenizer, prompt, options.sampling);
  } else {
    const auto print = [](std::int64_t token) { std::cout << token << '\n'; };
    for (const std::int64_t token : prompt) print(token);
    gpt2::generate(model, prompt, options.sampling, print);
  }
  return 0;
}

int generate_command(int argc, char** argv) {
  gpt2::GenerateOptions options;
  CLI::App app("Continues a prompt.", "gpt2 generate");
  add_options(app, options);
  return example::run(app, argc, argv, [&] {
    if (options.dtype == "bf16") return continue_prompt<lockstep::bfloat16>(options);
    if (options.dtype == "fp16") return continue_prompt<lockstep::float16>(options);
    return continue_prompt<float>(options);
  });
}

int train_command(int argc, char** argv) {
  gpt2::TrainOptions options;
  CLI::App app("Trains a new model on a text file, or fine-tunes one. mpirun or srun may start it.",
               "gpt2 train");
  add_options(app, options);
  return example::run(app, argc, argv, [&] {
    options = completed(options);
    const gpt2::Processes processes;
    const gpt2::Job job = prepare_job(options);
    if (options.dtype == "bf16") return gpt2::train<lockstep::bfloat16>(options, job, processes);
    if (options.dtype == "fp16") return gpt2::train<lockstep::float16>(options, job, processes);
    return gpt2::train<float>(options, job, processes);
  });
}

int tokenize_command(int argc, char** argv) {
  std::string model = gpt2::GenerateOptions{}.model;
  CLI::App app("Prints the numbers of the tokens of standard input, one a line.", "gpt2 tokenize");
  gpt2::add_model(app, model);
  return example::run(app, argc, argv, [&] {
    const gpt2::Tokenizer tokenizer(
        gpt2::read_vocabulary(gpt2::model_folder(model, gpt2::Needed::tokenizer)));
    for (const std::int64_t token : tokenizer.encode(gpt2::read_all(std::cin))) {
      std::cout << token << '\n';
    }
    return 0;
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "generate") return generate_command(argc - 1, argv + 1);
  if (command == "train") return train_command(argc - 1, argv + 1);
  if (command == "tokenize") return tokenize_command(argc - 1, argv + 1);
  const bool asks = command == "--help" || command == "-h";
  (asks ? std::cout : std::cerr) << "usage: gpt2 generate|train|tokenize [--help] [OPTION...]\n";
  return asks ? 0 : 2;
}
