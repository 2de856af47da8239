// Trains a diffusion model on Fashion-MNIST, and draws clothes with an average of its weights.

#include "support/diffusion.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <lockstep/images.hpp>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <string>

#include "support/devices.hpp"
#include "support/fashion_mnist.hpp"
#include "support/interrupt.hpp"
#include "support/options.hpp"
#include "support/output.hpp"

namespace ls = lockstep;

namespace {

struct Options {
  std::string devices = "auto";
  std::int64_t steps = 2000;
  std::int64_t batch_size = 64;
  std::int64_t sampling_steps = 100;
  std::int64_t rows = 8;
  std::int64_t seed = 0;
  std::string output = "clothes.png";
  std::optional<std::string> data;
  std::string checkpoint;
};

using Net = example::DiffusionUNet<float>;

constexpr std::int64_t classes = 10;

/// Returns one picture, with a column of images for each class.
ls::Tensor<float> draw(ls::DataParallel<Net>& net, const Options& options) {
  const ls::NoGrad no_grad;
  const std::int64_t rows = options.rows;
  const auto labels = ls::arange(rows * classes) % classes;
  const auto images = net.run(example::denoise<float>, ls::randn({rows * classes, 1, 28, 28}),
                              labels, options.sampling_steps);
  const auto tiles = reshape(pad((images + 1) / 2, {1, 1, 1, 1}), {rows, classes, 30, 30});
  return reshape(permute(tiles, {0, 2, 1, 3}), {rows * 30, classes * 30});
}

int diffusion(const Options& options) {
  const std::int64_t steps = options.steps;
  const std::string& checkpoint = options.checkpoint;
  ls::manual_seed(options.seed);
  ls::data::Loader loader(example::fashion_mnist(options.data, ls::data::Split::train),
                          {.batch_size = options.batch_size, .shuffle = true});

  ls::DataParallel net(Net(16, classes), {.devices = example::chosen_devices(options.devices)});
  ls::optim::AdamW adam(net.parameters(), {.lr = 4e-3, .betas = {0.9, 0.99}});
  ls::optim::LambdaLR schedule(adam, [steps](std::int64_t step) {
    // The rate rises for 50 steps, and falls to zero in the run's second half.
    return std::clamp(std::min(double(step + 1) / 50, 2 - 2 * double(step) / double(steps)), 0.,
                      1.);
  });
  ls::optim::AveragedModel ema(net);

  const auto save = [&] {
    if (!checkpoint.empty()) ls::save_checkpoint(checkpoint, net, adam, schedule, ema, loader);
  };
  if (std::filesystem::exists(checkpoint)) {
    ls::load_checkpoint(checkpoint, net, adam, schedule, ema, loader);
    std::cout << "Resuming " << checkpoint << " after step " << schedule.steps() << ".\n";
  } else {
    save();  // A path that cannot be written should fail now, not after the training.
  }
  example::check_writable(options.output);
  if (!checkpoint.empty()) example::defer_interrupts();

  ls::ProgressBar progress("training", steps, {.initial = schedule.steps()});
  const auto goes_on = [&] { return schedule.steps() < steps && example::stop_signal == 0; };
  while (goes_on()) {
    for (auto [pixels, labels] : loader) {
      adam.zero_grad();
      const auto loss =
          net.run(example::diffusion_loss<float>, ls::cast<float>(pixels) / 127.5 - 1, labels);
      loss.backward();
      ls::clip_grad_norm(net.parameters(), 1);
      adam.step();
      schedule.step();
      ema.update_parameters(net, example::warmed_decay(ema.n_averaged()));
      progress.step(labels.size(0), {{"loss", loss}});
      if (!goes_on()) break;
    }
    save();
  }
  progress.finish();
  if (example::stop_signal != 0) {
    std::cout << "Saved " << checkpoint << " after step " << schedule.steps()
              << ". The same command resumes.\n";
    return 128 + example::stop_signal;
  }

  ls::DataParallel averaged(ema.module(), {.devices = net.devices()});
  ls::manual_seed(options.seed);  // A checkpoint has restored the saved run's random state.
  ls::data::write_png(draw(averaged, options), options.output);
  std::cout << "Wrote " << options.output << '\n';
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a diffusion model on Fashion-MNIST, and draws clothes of each class.",
               "diffusion");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\", \"cuda\", or a list such as cuda:0,cuda:1 (default: auto)");
  example::add_integer(app, "--steps", options.steps, "updates of the weights (default: 2000)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "images in a step, over all devices together (default: 64)");
  example::add_integer(app, "--sampling-steps", options.sampling_steps,
                       "steps from noise to an image, up to 1000 (default: 100)", 1,
                       example::diffusion_times);
  example::add_integer(app, "--rows", options.rows,
                       "images to draw of each class, up to 100 (default: 8)", 1, 100);
  example::add_integer(app, "--seed", options.seed,
                       "of the weights, the noise and the order of images (default: 0)", 0);
  example::add_text(app, "--output", "FILE", options.output,
                    "the PNG to write (default: clothes.png)");
  example::add_text(app, "--data", "DIR", options.data,
                    "the folder of the four IDX files (default: as for quickstart)");
  example::add_text(app, "--checkpoint", "FILE", options.checkpoint,
                    "save after each epoch, at the end and on Ctrl-C; resume if FILE exists");
  return example::run(app, argc, argv, [&] { return diffusion(options); });
}
