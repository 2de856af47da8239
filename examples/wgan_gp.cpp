// A Wasserstein GAN with a gradient penalty on Fashion-MNIST: two wrapped networks, and a second
// derivative inside the replicas.

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <lockstep/images.hpp>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/devices.hpp"
#include "support/fashion_mnist.hpp"
#include "support/options.hpp"
#include "support/output.hpp"

namespace ls = lockstep;
namespace nn = lockstep::nn;

namespace {

struct Options {
  std::string devices = "auto";
  std::int64_t steps = 2000;
  std::int64_t batch_size = 64;
  std::int64_t seed = 0;
  std::string output = "samples.png";
  std::optional<std::string> data;
};

using Tensor = ls::Tensor<float>;
using Network = nn::Sequential<float>;

constexpr std::int64_t noise_size = 32;
constexpr int critic_updates = 3;
constexpr double penalty_weight = 10;

Network make_generator() {
  return {nn::Linear<float>(noise_size, 32 * 7 * 7, {.bias = false}),
          nn::Unflatten{1, {32, 7, 7}},
          nn::BatchNorm2d<float>(32),
          nn::ReLU(),
          nn::ConvTranspose2d<float>(32, 32, 4, {.stride = 2, .padding = 1, .bias = false}),
          nn::BatchNorm2d<float>(32),
          nn::ReLU(),
          nn::ConvTranspose2d<float>(32, 1, 4, {.stride = 2, .padding = 1}),
          nn::Tanh()};
}

// No batch norm: the penalty is on each image's own gradient.
Network make_critic() {
  return {nn::Conv2d<float>(1, 16, 4, {.stride = 2, .padding = 1}),
          nn::LeakyReLU{0.2},
          nn::Conv2d<float>(16, 32, 4, {.stride = 2, .padding = 1}),
          nn::LeakyReLU{0.2},
          nn::Flatten(),
          nn::Linear<float>(32 * 7 * 7, 64),
          nn::LeakyReLU{0.2},
          nn::Linear<float>(64, 1)};
}

/// Runs on each replica. Returns the distance and the penalty, both of the whole batch.
std::pair<Tensor, Tensor> judge(Network& critic, const ls::Tensor<std::uint8_t>& pixels,
                                const Tensor& fake) {
  const Tensor real = ls::cast<float>(pixels) / 127.5 - 1;
  const Tensor share = rand_rows(real, {1, 1, 1});
  const Tensor between = (share * real + (1 - share) * fake).requires_grad(true);
  const Tensor slope = grad(sum(critic(between)), between, {.create_graph = true});
  const Tensor penalty = batch_mean(square(norm(slope, 2, {1, 2, 3}) - 1));
  return {batch_mean(critic(real) - critic(fake)), penalty};
}

void draw_samples(ls::DataParallel<Network>& generator, const std::string& path) {
  const ls::NoGrad no_grad;
  const Tensor images = (generator.eval()(ls::randn({64, noise_size})) + 1) / 2;
  generator.train();
  const Tensor grid = permute(reshape(pad(images, {1, 1, 1, 1}), {8, 8, 30, 30}), {0, 2, 1, 3});
  ls::data::write_png(reshape(grid, {8 * 30, 8 * 30}), path);
}

int wgan_gp(const Options& options) {
  const std::int64_t steps = options.steps;
  const std::int64_t batch_size = options.batch_size;
  const std::string& output = options.output;
  ls::manual_seed(options.seed);
  ls::data::Loader loader(example::fashion_mnist(options.data, ls::data::Split::train),
                          {.batch_size = batch_size, .shuffle = true});

  const std::vector<ls::Device> devices = example::chosen_devices(options.devices);
  ls::DataParallel generator(make_generator(), {.devices = devices});
  ls::DataParallel critic(make_critic(), {.devices = devices});
  ls::optim::Adam generator_adam(generator.parameters(), {.lr = 1e-3, .betas = {0.5, 0.9}});
  ls::optim::Adam critic_adam(critic.parameters(), {.lr = 1e-3, .betas = {0.5, 0.9}});
  example::check_writable(output);

  ls::ProgressBar progress("training", steps);
  for (std::int64_t update = 0; update < steps * critic_updates;) {
    for (auto [pixels, labels] : loader) {
      const Tensor fake = [&, rows = labels.size(0)] {
        const ls::NoGrad no_grad;
        return generator(ls::randn({rows, noise_size}));
      }();
      critic_adam.zero_grad();
      const auto [distance, penalty] = critic.run(judge, pixels, fake);
      (penalty_weight * penalty - distance).backward();
      critic_adam.step();
      if (++update % critic_updates != 0) continue;

      generator_adam.zero_grad();
      (-mean(critic(generator(ls::randn({batch_size, noise_size}))))).backward();
      generator_adam.step();
      progress.step(critic_updates * batch_size, {{"loss", distance}});
      if (update == steps * critic_updates) break;
    }
  }
  draw_samples(generator, output);
  std::cout << "Wrote " << output << '\n';
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Trains a Wasserstein GAN with a gradient penalty on Fashion-MNIST, and draws 64 samples.\n"
      "The loss shown is the critic's estimate of the distance between real and generated images.",
      "wgan_gp");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\", \"cuda\", or a list such as cuda:0,cuda:1 (default: auto)");
  example::add_integer(app, "--steps", options.steps,
                       "updates of the generator, each after three of the critic (default: 2000)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "images in an update, over all devices together (default: 64)");
  example::add_integer(app, "--seed", options.seed,
                       "of the weights, the noise and the order of images (default: 0)", 0);
  example::add_text(app, "--output", "FILE", options.output,
                    "the PNG to write (default: samples.png)");
  example::add_text(app, "--data", "DIR", options.data,
                    "the folder of the four IDX files (default: as for quickstart)");
  return example::run(app, argc, argv, [&] { return wgan_gp(options); });
}
