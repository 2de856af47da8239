#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "../support/interrupt.hpp"
#include "job.hpp"
#include "loss_log.hpp"
#include "model.hpp"
#include "processes.hpp"
#include "sampling.hpp"
#include "weights.hpp"

// The training loop. Every process runs all of it, and the first one prints and writes.
namespace gpt2 {

/// Returns the share of the peak rate for a step, which counts from 0. It rises in a line, and then
/// falls along a cosine to a tenth.
inline double rate_factor(std::int64_t step, std::int64_t warmup, std::int64_t steps) {
  if (step < warmup) return double(step + 1) / double(warmup);
  if (step >= steps) return 0.1;
  const double turn = std::numbers::pi * double(step - warmup) / double(steps - warmup);
  return 0.1 + 0.9 * (1 + std::cos(turn)) / 2;
}

/// A device that would get no window of a batch would only hold a copy of the model, so the default
/// leaves it out.
inline std::vector<ls::Device> training_devices(const TrainOptions& options,
                                                const Processes& processes) {
  if (options.devices && *options.devices != "auto") return ls::devices(*options.devices);
  std::vector<ls::Device> devices = processes.devices();
  const std::int64_t windows = (options.batch_size - 1) / processes.group.size() + 1;
  if (std::ssize(devices) > windows) devices.resize(windows);
  return devices;
}

template <class T>
GPT2<T> initial_model(const TrainOptions& options, const Job& job) {
  const bool adapts = options.adapter_rank > 0;
  GPT2<T> model = job.base ? load_model<T>(*job.base, job.config, /*master_weights=*/!adapts)
                           : new_model<T>(job.config);
  if (adapts) add_adapters(model, options.adapter_rank);
  model.recomputes = options.recompute == "yes";
  return model;
}

template <class T>
std::vector<ls::Parameter<T>> trainable(const GPT2<T>& model, int dims) {
  auto parameters = model.parameters();
  std::erase_if(parameters, [&](const auto& p) { return !p.requires_grad() || p.dim() != dims; });
  return parameters;
}

template <class T>
void print_plan(const ls::DataParallel<GPT2<T>>& net, const TrainOptions& options, const Job& job,
                int processes) {
  std::int64_t trained = 0;
  for (const auto& p : net.parameters()) trained += p.requires_grad() ? p.numel() : 0;
  std::cout << ls::describe() << "Using";
  for (const ls::Device device : net.devices()) std::cout << ' ' << device;
  if (processes > 1) std::cout << " in the first of " << processes << " processes";
  std::cout << ".\nTraining " << trained << " of " << ls::parameter_count(net.module())
            << " parameters on " << job.windows.training.size() << " windows of " << job.context
            << " tokens, with " << job.windows.validation.size() << " held out.\n";
  if (options.sharded == "yes") std::cout << "The optimizer is sharded.\n";
  if (net.module().recomputes) std::cout << "Each block is recomputed.\n";
}

template <class T>
double validation_loss(ls::DataParallel<GPT2<T>>& net, const Windows::Dataset& windows,
                       std::int64_t batch_size, const ls::ProcessGroup& group) {
  const ls::NoGrad no_grad;
  double total = 0;
  std::int64_t left = windows.size();
  for (auto [x, y] : ls::data::Loader(windows, {.batch_size = batch_size, .group = group})) {
    total += double(std::min(left, batch_size)) * net.run(next_token_loss<T>, x, y).item();
    left -= batch_size;
  }
  return total / double(windows.size());
}

/// Prints the validation loss and a sample. Throws if the loss is not finite, so that such weights
/// replace no checkpoint.
template <class T>
void validate(ls::DataParallel<GPT2<T>>& net, const TrainOptions& options, const Job& job,
              const ls::ProcessGroup& group, std::int64_t step) {
  net.eval();
  const double loss = validation_loss(net, job.windows.validation, options.batch_size, group);
  if (!std::isfinite(loss)) {
    throw std::runtime_error("the validation loss after step " + std::to_string(step) + " is " +
                             std::to_string(loss) + "; " + cure_of_divergence);
  }
  if (group.rank() == 0) {
    std::printf("step %lld  validation loss %.4f\n", static_cast<long long>(step), loss);
    std::fflush(stdout);
    if (options.tokens > 0 && step > 0) {
      print_sample(std::cout, net.module(), job.tokenizer, job.prompt,
                   {.tokens = options.tokens, .temperature = 0.8, .seed = options.seed});
    }
  }
  net.train();
}

/// Writes a folder that `transformers` loads.
template <class T>
void write_result(const ls::DataParallel<GPT2<T>>& net, const TrainOptions& options, const Job& job,
                  const ls::ProcessGroup& group) {
  const std::filesystem::path output = options.output;
  const std::filesystem::path adapters = output / "adapters.safetensors";
  if (options.adapter_rank > 0) ls::save(adapters, net, {.trainable_only = true});
  if (group.rank() != 0) return;
  if (options.adapter_rank == 0) std::filesystem::remove(adapters);  // An earlier run's.
  save_model(output, net.module());
  write_config(output / "config.json", job.config);
  write_vocabulary(output, job.tokenizer.vocabulary());
  std::cout << "Wrote the model. To sample it: examples/gpt2.sh generate --model "
            << in_quotes(output) << '\n';
}

template <class T>
int train(const TrainOptions& options, const Job& job, const Processes& processes) {
  const ls::ProcessGroup& group = processes.group;
  const bool is_first = group.rank() == 0;
  const std::string& checkpoint = options.checkpoint;
  const std::filesystem::path output = options.output;
  const bool resumes = std::filesystem::exists(checkpoint);
  FixedOptions fixed = job.fixed;
  if (resumes) ls::load_checkpoint(checkpoint, ls::named("options", fixed));
  if (is_first) create_directories(output);
  ls::manual_seed(options.seed);

  ls::data::Loader loader(job.windows.training, {.batch_size = options.batch_size,
                                                 .shuffle = options.shuffle == "yes",
                                                 .drop_last = true,
                                                 .group = group});
  ls::DataParallel net(initial_model<T>(options, job),
                       {.devices = training_devices(options, processes), .group = group});
  // Only the matrices decay, and not the biases or the norms' gains.
  ls::optim::AdamW adamw(trainable(net.module(), 2), {.lr = options.lr,
                                                      .betas = {0.9, 0.95},
                                                      .weight_decay = 0.1,
                                                      .sharded = options.sharded == "yes"});
  if (const auto vectors = trainable(net.module(), 1); !vectors.empty()) {
    adamw.add_group(vectors, {.weight_decay = 0});
  }
  ls::optim::LambdaLR schedule(
      adamw, [&](std::int64_t step) { return rate_factor(step, options.warmup, options.steps); });
  // Small gradients would round to 0 in float16. For the other types the scaler does nothing, and
  // is no part of the checkpoint.
  constexpr bool scales = std::is_same_v<T, ls::float16>;
  ls::optim::GradScaler scaler({.enabled = scales});

  const auto save = [&] {
    if (checkpoint.empty()) return;
    if constexpr (scales) {
      ls::save_checkpoint(checkpoint, net, adamw, schedule, loader, ls::named("options", fixed),
                          ls::named("scaler", scaler));
    } else {
      ls::save_checkpoint(checkpoint, net, adamw, schedule, loader, ls::named("options", fixed));
    }
  };
  if (is_first) print_plan(net, options, job, group.size());
  if (resumes) {
    ls::load_checkpoint(checkpoint, net, adamw, schedule, loader);
    if (scales) ls::load_checkpoint(checkpoint, ls::named("scaler", scaler));
    if (is_first) {
      std::cout << "Resuming " << checkpoint << " after step " << schedule.steps() << ".\n";
    }
  } else {
    save();  // A path that cannot be written should fail now.
  }
  // Several processes would see a signal at different steps, so they rely on the regular saves.
  if (!checkpoint.empty() && group.size() == 1) example::defer_interrupts();
  LossLog log(is_first ? std::optional(output / "losses.csv") : std::nullopt, schedule.steps());
  validate(net, options, job, group, schedule.steps());

  ls::ProgressBar progress("training", options.steps, {.initial = schedule.steps()});
  const ls::ParameterList parameters = net.parameters();
  ls::Tensor<float> step_loss;
  std::int64_t batches = 0;
  while (schedule.steps() < options.steps) {
    for (auto [x, y] : loader) {
      const auto loss = net.run(next_token_loss<T>, x, y) / options.accumulate;
      scaler.scale(loss).backward();
      step_loss = batches++ == 0 ? loss.detach() : step_loss + loss.detach();
      if (batches < options.accumulate) continue;
      batches = 0;

      log.add(schedule.steps() + 1, adamw.lr(), step_loss);
      scaler.unscale_(adamw);
      ls::clip_grad_norm(parameters, 1.0);
      scaler.step(adamw);
      scaler.update();
      adamw.zero_grad();
      schedule.step();
      progress.step(options.accumulate * options.batch_size, {{"loss", step_loss}});

      const bool is_last = schedule.steps() == options.steps;
      const int signal = example::stop_signal;
      if (!is_last && signal == 0 && schedule.steps() % options.validate_every != 0) continue;
      progress.finish();
      log.flush();
      if (signal == 0) validate(net, options, job, group, schedule.steps());
      save();
      if (signal != 0) {
        std::cout << "Saved " << checkpoint << " after step " << schedule.steps()
                  << ". The same command resumes.\n";
        return 128 + signal;
      }
      if (is_last) break;
    }
  }

  write_result(net, options, job, group);
  return 0;
}

}  // namespace gpt2
