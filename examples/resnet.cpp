// Classifies an image with a published ResNet, or fine-tunes one on a folder of images.

#include "support/resnet.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <lockstep/images.hpp>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/devices.hpp"
#include "support/hub.hpp"
#include "support/options.hpp"

namespace ls = lockstep;

namespace {

struct Options {
  std::optional<std::string> image;
  std::optional<std::string> folder;
  std::string model = "resnet18";
  std::optional<std::string> weights;
  std::optional<std::string> save;
  std::int64_t size = 224;
  std::int64_t epochs = 5;
  std::int64_t batch_size = 32;
  double lr = 0.01;
  std::int64_t seed = 0;
  std::string devices = "auto";
};

constexpr example::HubFile resnet18_weights{
    "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", "model.safetensors",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"};
constexpr example::HubFile resnet50_weights{
    "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", "model.safetensors",
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"};
/// A configuration that names ImageNet's classes.
constexpr example::HubFile imagenet_config{
    "microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19", "config.json",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e"};

using Net = example::ResNet<float>;

/// Standardises colours from 0 to 1 as the published weights expect.
ls::Tensor<float> logits_of(const Net& net, const ls::Tensor<float>& images) {
  const auto mean = ls::tensor<float>({0.485F, 0.456F, 0.406F}, {3, 1, 1}, images.device());
  const auto deviation = ls::tensor<float>({0.229F, 0.224F, 0.225F}, {3, 1, 1}, images.device());
  return net((images - mean) / deviation);
}

/// Reads an image's central square, `side` pixels wide, with colours from 0 to 1.
ls::Tensor<float> read_square(const std::string& path, std::int64_t side) {
  const auto scaled = ls::data::Resize(side)(ls::data::read_image(path));
  return ls::data::ToFloat()(ls::data::CenterCrop(side)(scaled));
}

struct ImageFiles {
  std::vector<std::pair<std::string, std::int64_t>> files;
  std::int64_t side = 0;

  std::int64_t size() const { return std::ssize(files); }
  std::pair<ls::Tensor<float>, std::int64_t> get(std::int64_t index) const {
    return {read_square(files[index].first, side), files[index].second};
  }
};

struct SplitFolder {
  std::vector<std::string> classes;
  ImageFiles train;
  ImageFiles held_out;  ///< Every fifth image of each class.
};

/// Leaves out classes without images, and with a warning the images that cannot be read.
SplitFolder read_image_folder(const std::string& root, std::int64_t side) {
  const ls::data::ImageFolder folder(root, {.allow_empty = true});
  SplitFolder found{{}, {{}, side}, {{}, side}};
  int count = 0;
  for (const auto& [path, label] : folder.samples()) {
    try {
      ls::data::read_image(path);
    } catch (const ls::Error& error) {
      std::cerr << "warning: skipped: " << error.what() << '\n';
      continue;
    }
    if (found.classes.empty() || found.classes.back() != folder.classes()[label]) {
      found.classes.push_back(folder.classes()[label]);
      count = 0;
    }
    (++count % 5 == 0 ? found.held_out : found.train)
        .files.emplace_back(path, std::ssize(found.classes) - 1);
  }
  if (found.classes.size() < 2) {
    throw std::runtime_error("'" + root + "' has images in " +
                             std::to_string(found.classes.size()) +
                             " subfolders; give it one for each class, and at least two");
  }
  return found;
}

Net pretrained(const Options& options) {
  const bool small = options.model == "resnet18";
  const auto make = small ? example::resnet18<float> : example::resnet50<float>;
  if (options.weights == "random") return make(1000);
  const std::string path =
      options.weights ? *options.weights
                      : example::hub_file(small ? resnet18_weights : resnet50_weights).string();
  const auto file = ls::read_safetensors(path);
  Net net = make(file.contains("fc.bias") ? file.shape("fc.bias").numel() : 1000);
  std::cout << options.model << ": " << ls::load(path, net) << '\n';
  return net;
}

std::vector<std::string> class_names(const Options& options) {
  std::vector<std::string> names;
  if (options.weights) {
    std::ifstream file(*options.weights + ".classes");
    for (std::string line; std::getline(file, line);) names.push_back(line);
    return names;
  }
  try {
    names = example::class_labels(example::hub_file(imagenet_config));
  } catch (const std::runtime_error& error) {
    std::cerr << "warning: the classes have no names: " << error.what() << '\n';
  }
  return names;
}

void classify(const Options& options) {
  const auto image = read_square(*options.image, options.size);
  const ls::Device device = example::chosen_devices(options.devices).front();
  Net net = pretrained(options);
  net.to(device).eval();
  const std::vector<std::string> names = class_names(options);

  const ls::NoGrad no_grad;
  const auto chances = softmax(squeeze(logits_of(net, unsqueeze(image, 0).to(device)), 0), 0);
  const auto [best, classes] = topk(chances, std::min<std::int64_t>(5, chances.numel()));
  for (std::int64_t i = 0; i < best.numel(); ++i) {
    const std::int64_t index = select(classes, 0, i).item();
    std::printf(
        "%6.2f%%  %s\n", 100.0 * select(best, 0, i).item(),
        (index < std::ssize(names) ? names[index] : "class " + std::to_string(index)).c_str());
  }
}

double accuracy_on(ls::DataParallel<Net>& net, const ImageFiles& images, std::int64_t batch_size) {
  const ls::NoGrad no_grad;
  const auto accuracy_of = [](Net& m, auto pixels, auto labels) {
    return ls::accuracy(logits_of(m, pixels), labels);
  };
  ls::MeanMetric share;
  for (auto [x, y] : ls::data::Loader(images, {.batch_size = batch_size, .workers = 2})) {
    share.update(net.run(accuracy_of, x, y), y.size(0));
  }
  return share.compute();
}

void save(const std::string& path, const ls::DataParallel<Net>& net,
          const std::vector<std::string>& classes) {
  ls::save(path, net);
  std::ofstream file(path + ".classes");
  for (const std::string& name : classes) file << name << '\n';
  if (!file.flush()) throw std::runtime_error("cannot write '" + path + ".classes'");
}

void fine_tune(const Options& options) {
  const std::int64_t epochs = options.epochs;
  const std::int64_t batch_size = options.batch_size;
  const auto folder = read_image_folder(*options.folder, options.size);
  std::cout << folder.classes.size() << " classes, " << folder.train.size()
            << " images to train on, " << folder.held_out.size() << " held out\n";
  ls::data::Loader loader(folder.train, {.batch_size = batch_size, .shuffle = true, .workers = 2});

  Net model = pretrained(options);
  for (const auto& parameter : model.parameters()) parameter.requires_grad(false);
  model.fc = ls::nn::Linear<float>(model.fc.in_features, std::ssize(folder.classes));
  model.eval();  // A frozen trunk keeps its batch norms' statistics too.

  ls::DataParallel net(model, {.devices = example::chosen_devices(options.devices)});
  ls::optim::Adam adam(model.fc.parameters(), {.lr = options.lr});
  ls::optim::CosineAnnealingLR schedule(adam, {.T_max = epochs * loader.size()});
  const auto save_if_asked = [&] {
    if (options.save) save(*options.save, net, folder.classes);
  };
  // A path that cannot be written should fail now, but an earlier result stay until there is a new
  // one.
  if (!std::filesystem::exists(options.save.value_or(""))) save_if_asked();
  for (std::int64_t epoch = 1; epoch <= epochs; ++epoch) {
    ls::ProgressBar progress("epoch " + std::to_string(epoch) + "/" + std::to_string(epochs),
                             loader.size());
    for (auto [x, y] : loader) {
      adam.zero_grad();
      const auto loss =
          net.run([](Net& m, auto images,
                     auto labels) { return cross_entropy(logits_of(m, images), labels); },
                  x, y);
      loss.backward();
      adam.step();
      schedule.step();
      progress.step(y.size(0), {{"loss", loss}});
    }
    progress.finish();
    save_if_asked();
  }
  if (folder.held_out.size() == 0) return;
  std::printf("held-out accuracy %.4f\n", accuracy_on(net, folder.held_out, batch_size));
}

int resnet(const Options& options) {
  if (options.image.has_value() == options.folder.has_value()) {
    throw CLI::ValidationError("give either --image or --folder");
  }
  ls::manual_seed(options.seed);
  options.image ? classify(options) : fine_tune(options);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Classifies an image with a ResNet, or trains a new head on its frozen trunk.\n"
      "Give either --image or --folder.",
      "resnet");
  example::add_text(app, "--image", "FILE", options.image,
                    "print the likeliest classes of this image");
  example::add_text(app, "--folder", "DIR", options.folder,
                    "fine-tune on these images, one subfolder a class; every fifth is held out");
  example::add_choice(app, "--model", "NAME", options.model, {"resnet18", "resnet50"},
                      "resnet18 or resnet50 (default: resnet18)");
  example::add_text(app, "--weights", "FILE", options.weights,
                    "safetensors with torchvision's keys, or \"random\" (default: timm's\n"
                    "NAME.a1_in1k, downloaded from Hugging Face into ~/.cache/lockstep/models)");
  example::add_text(app, "--save", "FILE", options.save,
                    "write the fine-tuned weights, and their classes to FILE.classes");
  example::add_integer(app, "--size", options.size,
                       "pixels a side that images are scaled to (default: 224)", 1, 4096);
  example::add_integer(app, "--epochs", options.epochs, "passes over the folder (default: 5)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "images in a step, over all devices together (default: 32)");
  example::add_positive(app, "--lr", "RATE", options.lr, "of Adam, at the start (default: 0.01)");
  example::add_integer(app, "--seed", options.seed,
                       "of the new head and the order of images (default: 0)", 0);
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\", \"cuda\", or a list such as cuda:0,cuda:1 (default: auto)");
  return example::run(app, argc, argv, [&] { return resnet(options); });
}
