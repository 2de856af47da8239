// The quickstart's training, across the processes that mpirun or srun starts.

#include <CLI/CLI.hpp>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <limits>
#include <lockstep/lockstep.hpp>
#include <lockstep/mpi.hpp>
#include <optional>
#include <string>
#include <utility>

#include "support/fashion_mnist.hpp"
#include "support/fashion_net.hpp"
#include "support/options.hpp"

namespace ls = lockstep;

namespace {

struct Options {
  std::optional<std::string> devices;
  std::int64_t epochs = 2;
  std::int64_t batch_size = 128;
  std::int64_t seed = 0;
  double noise = 0;
  std::optional<std::string> data;
  std::string checkpoint;
};

using Net = example::FashionNet<float>;

/// Adds normal noise to this process's rows, from the process's own random stream.
ls::Tensor<std::uint8_t> with_noise(const ls::Tensor<std::uint8_t>& pixels, double deviation) {
  if (deviation == 0) return pixels;
  const auto noisy = ls::cast<float>(pixels) + deviation * ls::randn(pixels.shape());
  return ls::cast<std::uint8_t>(clamp(noisy + 0.5, 0, 255));
}

/// Each process weights a batch by its own rows, and `compute` combines the processes.
double accuracy_on(ls::DataParallel<Net>& net, const ls::data::LabelledImages& images,
                   const ls::data::LoaderOptions& options) {
  const ls::NoGrad no_grad;
  net.eval();
  const auto accuracy_of = [](Net& m, auto pixels, auto labels) {
    return ls::accuracy(m(pixels), labels);
  };
  ls::MeanMetric share;
  for (auto [x, y] : ls::data::Loader(images, options)) {
    share.update(net.run(accuracy_of, x, y), y.size(0));
  }
  return share.compute();
}

int train(const Options& options) {
  const ls::mpi::Group world;
  const bool prints = world.rank() == 0;
  const std::int64_t epochs = options.epochs;
  const std::int64_t batch_size = options.batch_size;
  const std::string& checkpoint = options.checkpoint;
  // Each process has a random stream of its own, which a checkpoint keeps. The initial weights, the
  // order of the samples and the draws inside `run` all come from the first process's.
  ls::manual_seed(static_cast<std::uint64_t>(options.seed) + world.rank());

  const auto train_set = example::fashion_mnist(options.data, ls::data::Split::train);
  const auto test_set = example::fashion_mnist(options.data, ls::data::Split::test);
  ls::data::Loader loader(train_set, {.batch_size = batch_size, .shuffle = true, .group = world});

  const auto devices = options.devices ? ls::devices(*options.devices) : world.devices();
  ls::DataParallel net(Net{}, {.devices = devices, .group = world});
  ls::optim::SGD sgd(net.parameters(), {.lr = 0.02, .momentum = 0.9});
  ls::optim::CosineAnnealingLR schedule(sgd, {.T_max = epochs * loader.size()});
  std::string own;
  for (const ls::Device device : devices) own += " " + device.str();
  std::printf("Process %d of %d uses%s.\n", world.rank(), world.size(), own.c_str());

  // Every process saves and loads; the first one writes.
  const auto save = [&] {
    if (!checkpoint.empty()) ls::save_checkpoint(checkpoint, net, sgd, schedule, loader);
  };
  if (std::filesystem::exists(checkpoint)) {
    ls::load_checkpoint(checkpoint, net, sgd, schedule, loader);
    if (prints) {
      std::cout << "Resuming " << checkpoint << " after step " << schedule.steps() << ".\n";
    }
  } else {
    save();  // A path that cannot be written should fail now, not after an epoch.
  }

  const auto loss_of = [](Net& m, auto pixels, auto labels) {
    return std::pair(ls::cross_entropy(m(pixels), labels), ls::batch_size());
  };
  while (loader.epoch() < epochs) {
    ls::ProgressBar progress(
        "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(epochs), loader.size(),
        {.initial = loader.size() - loader.batches_left()});
    for (auto [x, y] : loader) {
      sgd.zero_grad();
      const auto [loss, samples] = net.run(loss_of, with_noise(x, options.noise), y);
      loss.backward();
      sgd.step();
      schedule.step();
      progress.step(samples, {{"loss", loss}});
    }
    save();
  }
  const double accuracy = accuracy_on(net, test_set, {.batch_size = batch_size, .group = world});
  if (prints) std::printf("test accuracy %.4f\n", accuracy);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Trains the quickstart's network on Fashion-MNIST, across processes and machines.\n"
      "Start it as in: mpirun -np 2 multi_node",
      "multi_node");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "each process's devices (default: its share of the GPUs, else of the cores)");
  example::add_integer(app, "--epochs", options.epochs,
                       "passes over the training set (default: 2)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "samples in a step, over all processes together (default: 128)");
  example::add_integer(app, "--seed", options.seed,
                       "of the initial weights and the order of samples (default: 0)", 0,
                       std::numeric_limits<std::int64_t>::max());
  example::add_positive(app, "--noise", "DEVIATION", options.noise,
                        "add normal noise to the training images' bytes (default: none)");
  example::add_text(app, "--data", "DIR", options.data,
                    "the folder of the four IDX files (default: as for quickstart)");
  example::add_text(app, "--checkpoint", "FILE", options.checkpoint,
                    "save after each epoch; resume if FILE exists, on any number of processes");
  return example::run(app, argc, argv, [&] { return train(options); });
}
