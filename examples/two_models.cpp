// Trains two models on two devices from two threads, then moves one to the CPU for inference.

#include <CLI/CLI.hpp>
#include <cstdint>
#include <cstdio>
#include <future>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <string>
#include <vector>

#include "support/devices.hpp"
#include "support/fashion_mnist.hpp"
#include "support/options.hpp"

namespace ls = lockstep;
namespace nn = lockstep::nn;

namespace {

struct Options {
  std::string devices = "auto";
  std::int64_t epochs = 1;
  std::int64_t seed = 0;
  std::optional<std::string> data;
};

using Network = nn::Sequential<float>;
using Images = ls::data::LabelledImages;

constexpr std::int64_t batch_size = 64;

void train(Network& net, ls::Device device, const Images& images, std::int64_t epochs,
           std::int64_t seed, ls::ProgressBar& progress) {
  net.to(device);
  // With a seed of its own, the order does not depend on which thread comes first.
  ls::data::Loader loader(images, {.batch_size = batch_size, .shuffle = true, .seed = seed});
  ls::optim::Adam adam(net.parameters(), {.lr = 2e-3});
  ls::optim::CosineAnnealingLR schedule(adam, {.T_max = epochs * loader.size()});
  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    for (auto [x, y] : loader) {
      adam.zero_grad();
      const auto loss = cross_entropy(net(example::standardized(x.to(device))), y.to(device));
      loss.backward();
      adam.step();
      schedule.step();
      progress.step(y.size(0), {{"loss", loss}});
    }
  }
}

void report(const char* name, Network& net, ls::Device device, const Images& images) {
  const ls::NoGrad no_grad;
  net.to(device).eval();
  ls::MeanMetric share;
  for (auto [x, y] : ls::data::Loader(images, {.batch_size = batch_size})) {
    const auto logits = net(example::standardized(x.to(device)));
    share.update(accuracy(logits, y.to(device)), y.size(0));
  }
  std::printf("%s on %s: test accuracy %.4f\n", name, device.str().c_str(), share.compute());
}

int two_models(const Options& options) {
  const std::int64_t epochs = options.epochs;
  ls::manual_seed(options.seed);
  const Images train_set = example::fashion_mnist(options.data, ls::data::Split::train);
  const Images test_set = example::fashion_mnist(options.data, ls::data::Split::test);
  const std::vector<ls::Device> devices = example::chosen_devices(options.devices);

  Network perceptron{nn::Flatten(), nn::Linear<float>(28 * 28, 256), nn::ReLU(),
                     nn::Linear<float>(256, 10)};
  Network convnet{nn::Conv2d<float>(1, 16, 5),
                  nn::BatchNorm2d<float>(16),
                  nn::ReLU(),
                  nn::MaxPool2d(2),
                  nn::Flatten(),
                  nn::Linear<float>(16 * 12 * 12, 10)};

  const std::int64_t steps = epochs * ((train_set.size() + batch_size - 1) / batch_size);
  ls::ProgressBar progress("both models", 2 * steps);
  auto other = std::async(std::launch::async, [&] {
    train(convnet, devices.back(), train_set, epochs, options.seed, progress);
  });
  train(perceptron, devices.front(), train_set, epochs, options.seed, progress);
  other.get();

  report("perceptron", perceptron, devices.front(), test_set);
  report("convnet", convnet, devices.back(), test_set);
  report("convnet", convnet, "cpu", test_set);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Trains a perceptron and a convolutional network on Fashion-MNIST side by side, each on a\n"
      "device and a thread of its own. Then the second is tested again on the CPU.",
      "two_models");
  example::add_text(
      app, "--devices", "SPEC", options.devices,
      "\"auto\", \"cuda\", or a list; the first and the last are used (default: auto)");
  example::add_integer(app, "--epochs", options.epochs,
                       "passes over the training set (default: 1)");
  example::add_integer(app, "--seed", options.seed,
                       "of the initial weights and the order of samples (default: 0)", 0);
  example::add_text(app, "--data", "DIR", options.data,
                    "the folder of the four IDX files (default: as for quickstart)");
  return example::run(app, argc, argv, [&] { return two_models(options); });
}
