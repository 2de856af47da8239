// Classifies an image with a published ResNet, or fine-tunes one on a folder of images.

#include "support/resnet.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <lockstep/images.hpp>
#include <lockstep/lockstep.hpp>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "support/devices.hpp"
#include "support/hub.hpp"
#include "support/options.hpp"
#include "support/output.hpp"

namespace ls = lockstep;
namespace data = lockstep::data;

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
  std::string sampling = "shuffled";
  std::int64_t workers = 2;
  std::optional<std::string> log_dir;
  std::optional<std::string> checkpoint;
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
using Images = data::Subset<data::ImageFolder>;

/// What is transparent becomes white.
const data::ReadImageOptions on_white{.background = 255};

/// Standardises colours as the published weights expect.
auto standardised(const auto& images) {
  return data::transform(images, data::ToFloat(),
                         data::Normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}));
}

/// ImageNet's transforms for training, and then those for validation.
auto augmented(const Images& images, std::int64_t size) {
  return data::transform(images, data::RandomResizedCrop(size), data::RandomHorizontalFlip());
}
auto centred(const auto& images, std::int64_t size) {
  return data::transform(images, data::Resize(size * 256 / 224), data::CenterCrop(size));
}

/// Returns the images to train on, and those that are held out.
std::array<Images, 2> split(const std::filesystem::path& root) {
  const data::ImageFolderOptions lenient{
      .read = on_white, .skip_unreadable = true, .skip_empty = true};
  for (const char* name : {"val", "valid", "validation", "test"}) {
    if (!is_directory(root / "train") || !is_directory(root / name)) continue;
    const data::ImageFolder train(root / "train", lenient);
    const data::ImageFolder held_out(root / name, lenient);
    if (train.classes() != held_out.classes()) {
      throw std::runtime_error("'" + (root / name).string() + "' has other classes than train/; " +
                               "give both the same subfolders, each with an image");
    }
    return {Images(train, ls::indexing::Slice()), Images(held_out, ls::indexing::Slice())};
  }
  const data::ImageFolder all(root, lenient);
  return data::random_split(all, {all.size() - all.size() / 5, all.size() / 5}, {.seed = 0});
}

/// Draws each class equally often, however many images it has.
data::WeightedRandomSampler balanced(const Images& images) {
  const std::vector<std::int64_t> labels = images.dataset().targets();
  std::vector<double> counts(images.dataset().classes().size());
  std::vector<double> weights;
  for (const std::int64_t i : images.indices()) counts[labels[i]] += 1;
  for (const std::int64_t i : images.indices()) weights.push_back(1 / counts[labels[i]]);
  return {weights, images.size()};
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
  const std::vector images{data::read_image(*options.image, on_white)};
  const auto image = standardised(centred(images, options.size)).get(0);
  const ls::Device device = example::chosen_devices(options.devices).front();
  Net net = pretrained(options);
  net.to(device).eval();
  const std::vector<std::string> names = class_names(options);

  const ls::NoGrad no_grad;
  const auto chances = softmax(squeeze(net(unsqueeze(image, 0).to(device)), 0), 0);
  const auto [best, classes] = topk(chances, std::min<std::int64_t>(5, chances.numel()));
  for (std::int64_t i = 0; i < best.numel(); ++i) {
    const std::int64_t index = select(classes, 0, i).item();
    std::printf(
        "%6.2f%%  %s\n", 100.0 * select(best, 0, i).item(),
        (index < std::ssize(names) ? names[index] : "class " + std::to_string(index)).c_str());
  }
}

/// Returns the mean loss, and the shares of labels that are the best class and among the best five.
std::array<double, 3> validate(ls::DataParallel<Net>& net, auto& loader) {
  const auto scores_of = [](Net& m, auto images, auto labels) {
    const auto logits = m(images);
    return std::tuple(cross_entropy(logits, labels), accuracy(logits, labels),
                      accuracy(logits, labels, {.top_k = 5}));
  };
  const ls::NoGrad no_grad;
  std::array<ls::MeanMetric, 3> means;
  for (auto [x, y] : loader) {
    const auto [loss, top1, top5] = net.run(scores_of, x, y);
    means[0].update(loss, y.size(0));
    means[1].update(top1, y.size(0));
    means[2].update(top5, y.size(0));
  }
  return {means[0].compute(), means[1].compute(), means[2].compute()};
}

void save(const std::string& path, const ls::DataParallel<Net>& net,
          const std::vector<std::string>& classes) {
  ls::save(path, net);
  std::ofstream file(path + ".classes");
  for (const std::string& name : classes) file << name << '\n';
  if (!file.flush()) throw std::runtime_error("cannot write '" + path + ".classes'");
}

/// Returns how many steps the optimizer in a checkpoint has taken.
std::int64_t updates_in(const std::string& checkpoint) {
  const auto file = ls::read_safetensors(checkpoint);
  const std::string key = "optimizer.model.fc.bias.step";
  return file.contains(key) ? file.get<std::int64_t>(key).item() : 0;
}

void fine_tune(const Options& options) {
  const auto [train, held_out] = split(*options.folder);
  const std::vector<std::string>& classes = train.dataset().classes();
  if (classes.size() < 2) {
    throw std::runtime_error("'" + *options.folder + "' has images in " +
                             std::to_string(classes.size()) +
                             " subfolders; give it one for each class, and at least two");
  }
  std::cout << classes.size() << " classes, " << train.size() << " images to train on, "
            << held_out.size() << " held out\n";
  data::LoaderOptions batches{.batch_size = options.batch_size, .workers = int(options.workers)};
  data::Loader validation(standardised(centred(held_out, options.size)), batches);
  batches.shuffle = options.sampling == "shuffled";
  if (options.sampling == "balanced") batches.sampler = balanced(train);
  data::Loader loader(standardised(augmented(train, options.size)), batches);

  Net model = pretrained(options);
  model.requires_grad(false);
  model.fc = ls::nn::Linear<float>(model.fc.in_features, std::ssize(classes));
  model.eval();  // A frozen trunk keeps its batch norms' statistics too.
  ls::DataParallel net(model, {.devices = example::chosen_devices(options.devices)});
  ls::optim::Adam adam(model.fc.parameters(), {.lr = options.lr});
  double held_out_accuracy = 0;

  std::int64_t updates = 0;  // The logs count these, since a resumed run may have other batches.
  if (std::filesystem::exists(options.checkpoint.value_or(""))) {
    ls::load_checkpoint(*options.checkpoint, net, adam, loader, held_out_accuracy);
    updates = updates_in(*options.checkpoint);
    std::cout << "Resuming " << *options.checkpoint << " after epoch " << loader.epoch() << ".\n";
  }
  const auto save_checkpoint = [&] {
    if (!options.checkpoint) return;
    ls::save_checkpoint(*options.checkpoint, net, adam, loader, held_out_accuracy);
  };
  if (options.save) example::check_writable(*options.save);
  if (options.save && loader.epoch() > 0) save(*options.save, net, classes);
  save_checkpoint();

  std::optional<ls::SummaryWriter> writer;
  if (options.log_dir) {
    writer.emplace(*options.log_dir);
    data::Loader some(augmented(train, options.size),
                      {.batch_size = 16, .shuffle = true, .seed = 0});
    writer->add_images("train/images", some.begin()->first);
  }

  const auto loss_of = [](Net& m, auto in, auto labels) { return cross_entropy(m(in), labels); };
  const std::int64_t steps = options.epochs * loader.size();
  for (std::int64_t step = loader.epoch() * loader.size(); step < steps;) {
    ls::MeanMetric mean_loss;
    ls::ProgressBar progress(
        "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(options.epochs),
        loader.size());
    for (auto [x, y] : loader) {
      // The rate follows from the step alone, so a resumed run may have more epochs.
      adam.set_lr(options.lr * (1 + std::cos(std::numbers::pi * double(step) / double(steps))) / 2);
      adam.zero_grad();
      const auto loss = net.run(loss_of, x, y);
      loss.backward();
      adam.step();
      ++step;
      ++updates;
      mean_loss.update(loss, y.size(0));
      progress.step(y.size(0), {{"loss", mean_loss}});
      if (writer) writer->add_scalar("train/loss", loss, updates);
      if (writer) writer->add_scalar("train/lr", adam.lr(), updates);
    }
    if (held_out.size() > 0) {
      const auto [loss, top1, top5] = validate(net, validation);
      std::printf("held out: loss %.4f  top-1 %.4f  top-5 %.4f\n", loss, top1, top5);
      held_out_accuracy = top1;
      if (writer) writer->add_scalar("held-out/loss", loss, updates);
      if (writer) writer->add_scalar("held-out/top-1", top1, updates);
      if (writer) writer->add_scalar("held-out/top-5", top5, updates);
    }
    // A histogram also writes the scalars that wait on a GPU, so a resumed curve has no gap.
    if (writer) writer->add_histogram("fc.weight", model.fc.weight, updates);
    if (options.save) save(*options.save, net, classes);
    save_checkpoint();
  }
  if (held_out.size() > 0) std::printf("held-out accuracy %.4f\n", held_out_accuracy);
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
                    "fine-tune on these images, one subfolder a class; a fifth is held out,\n"
                    "unless DIR has the folders train/ and val/");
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
                       "of the new head, the order of images and their crops (default: 0)", 0);
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\", \"cuda\", or a list such as cuda:0,cuda:1 (default: auto)");
  example::add_choice(app, "--sampling", "KIND", options.sampling, {"shuffled", "balanced"},
                      "shuffled, or balanced to draw each class equally often (default: shuffled)");
  example::add_integer(app, "--workers", options.workers, "threads that read images (default: 2)",
                       0, 1024);
  example::add_text(app, "--log-dir", "DIR", options.log_dir, "write logs for TensorBoard here");
  example::add_text(app, "--checkpoint", "FILE", options.checkpoint,
                    "save after each epoch; resume if FILE exists");
  return example::run(app, argc, argv, [&] { return resnet(options); });
}
