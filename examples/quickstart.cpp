// Trains a small convolutional network on Fashion-MNIST, on any number of devices.

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <limits>
#include <lockstep/lockstep.hpp>
#include <numbers>
#include <optional>
#include <string>

#include "support/devices.hpp"
#include "support/fashion_mnist.hpp"
#include "support/fashion_net.hpp"
#include "support/interrupt.hpp"
#include "support/options.hpp"

namespace ls = lockstep;

namespace {

struct Options {
  std::string devices = "auto";
  std::int64_t epochs = 2;
  std::int64_t batch_size = 128;
  std::int64_t seed = 0;
  std::string dtype = "fp32";
  std::optional<std::string> data;
  std::string checkpoint;
};

template <class T>
using Net = example::FashionNet<T>;

template <class T>
double accuracy_on(ls::DataParallel<Net<T>>& net, const ls::data::LabelledImages& images,
                   std::int64_t batch_size) {
  const ls::NoGrad no_grad;
  net.eval();
  const auto accuracy_of = [](Net<T>& m, auto pixels, auto labels) {
    return ls::accuracy(m(pixels), labels);
  };
  ls::MeanMetric share;
  for (auto [x, y] : ls::data::Loader(images, {.batch_size = batch_size})) {
    share.update(net.run(accuracy_of, x, y), y.size(0));
  }
  return share.compute();
}

template <class T>
int train(const Options& options) {
  constexpr double rate = 0.02;
  const std::int64_t epochs = options.epochs;
  const std::int64_t batch_size = options.batch_size;
  const std::string& checkpoint = options.checkpoint;
  ls::manual_seed(options.seed);

  const auto train_set = example::fashion_mnist(options.data, ls::data::Split::train);
  const auto test_set = example::fashion_mnist(options.data, ls::data::Split::test);
  ls::data::Loader loader(train_set, {.batch_size = batch_size, .shuffle = true});

  ls::DataParallel net(Net<T>{}, {.devices = example::chosen_devices(options.devices)});
  ls::optim::SGD sgd(net.parameters(), {.lr = rate, .momentum = 0.9});
  const std::int64_t steps = epochs * loader.size();
  ls::optim::CosineAnnealingLR schedule(sgd, {.T_max = steps});
  // Small gradients would round to 0 in float16. For the other types the scaler does nothing.
  ls::optim::GradScaler scaler({.enabled = options.dtype == "fp16"});

  const auto save = [&] {
    if (checkpoint.empty()) return;
    ls::save_checkpoint(checkpoint, net, sgd, schedule, loader, steps, ls::named("scaler", scaler));
  };
  if (std::filesystem::exists(checkpoint)) {
    std::int64_t planned_steps = 0;
    ls::load_checkpoint(checkpoint, net, sgd, schedule, loader, planned_steps);
    if (scaler.is_enabled()) ls::load_checkpoint(checkpoint, ls::named("scaler", scaler));
    if (planned_steps != steps) {  // The options have changed: join the new run's cosine.
      schedule.resume_at((loader.epoch() + 1) * loader.size() - loader.batches_left());
      const double turn = std::numbers::pi * double(schedule.steps()) / double(steps);
      sgd.set_lr(rate * (1 + std::cos(turn)) / 2);
    }
    std::cout << "Resuming " << checkpoint << " after step " << schedule.steps() << ".\n";
  } else {
    save();  // A path that cannot be written should fail now, not after an epoch.
  }
  if (!checkpoint.empty()) example::defer_interrupts();

  while (loader.epoch() < epochs) {
    ls::ProgressBar progress(
        "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(epochs), loader.size(),
        {.initial = loader.size() - loader.batches_left()});
    for (auto [x, y] : loader) {
      sgd.zero_grad();
      const auto loss = net.run(
          [](Net<T>& m, auto pixels, auto labels) { return ls::cross_entropy(m(pixels), labels); },
          x, y);
      scaler.scale(loss).backward();
      scaler.step(sgd);
      scaler.update();
      schedule.step();
      progress.step(y.size(0), {{"loss", loss}});
      if (example::stop_signal != 0) break;
    }
    progress.finish();
    save();
    if (example::stop_signal != 0) {
      std::cout << "Saved " << checkpoint << " after step " << schedule.steps()
                << ". The same command resumes.\n";
      return 128 + example::stop_signal;
    }
  }
  std::printf("test accuracy %.4f\n", accuracy_on(net, test_set, batch_size));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a small convolutional network on Fashion-MNIST.", "quickstart");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\" (every GPU, else a CPU device for each core), \"cuda\", or a list\n"
                    "such as cuda:0,cuda:1 or cpu:0,cpu:1 (default: auto)");
  example::add_integer(app, "--epochs", options.epochs,
                       "passes over the training set (default: 2)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "samples in a step, over all devices together (default: 128)");
  example::add_integer(app, "--seed", options.seed,
                       "of the initial weights and the order of samples (default: 0)", 0,
                       std::numeric_limits<std::int64_t>::max());
  example::add_choice(app, "--dtype", "TYPE", options.dtype, {"fp32", "bf16", "fp16"},
                      "fp32, or bf16 or fp16 for mixed precision (default: fp32)");
  example::add_text(app, "--data", "DIR", options.data,
                    "the folder of the four IDX files (default: Debian's package, else\n"
                    "~/.cache/lockstep/fashion-mnist, into which quickstart.sh downloads)");
  example::add_text(app, "--checkpoint", "FILE", options.checkpoint,
                    "save after each epoch and on Ctrl-C; resume if FILE exists");
  return example::run(app, argc, argv, [&] {
    if (options.dtype == "fp16") return train<ls::float16>(options);
    return options.dtype == "bf16" ? train<ls::bfloat16>(options) : train<float>(options);
  });
}
