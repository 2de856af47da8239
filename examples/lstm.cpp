// Classifies padded sequences of unequal length, which reach the replicas as a struct.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <string>
#include <vector>

#include "support/devices.hpp"
#include "support/fashion_mnist.hpp"
#include "support/options.hpp"

namespace ls = lockstep;

namespace {

struct Options {
  std::string devices = "auto";
  std::int64_t epochs = 2;
  std::int64_t batch_size = 128;
  std::int64_t seed = 0;
  std::optional<std::string> data;
};

constexpr std::int64_t row_size = 28;

struct Batch {
  ls::Tensor<std::uint8_t> rows;  ///< [batch, longest, row_size]
  ls::Tensor<std::int64_t> lengths;
  ls::Tensor<std::int64_t> labels;
  LOCKSTEP_BATCH(rows, lengths, labels)
};

struct Sequences {
  struct Sample {
    std::vector<std::uint8_t> pixels;
    std::int64_t label;
  };

  ls::data::LabelledImages images;

  std::int64_t size() const { return images.size(); }

  Sample get(std::int64_t index) const {
    const auto [image, label] = images.get(index);
    const std::vector<std::uint8_t> pixels = image.to_vector();
    Sample sample{{}, label.item()};
    for (auto row = pixels.begin(); row != pixels.end(); row += row_size) {
      if (*std::max_element(row, row + row_size) == 0) continue;
      sample.pixels.insert(sample.pixels.end(), row, row + row_size);
    }
    return sample;
  }

  static Batch collate(std::vector<Sample> samples) {
    std::int64_t longest = 1;
    std::vector<std::int64_t> lengths;
    std::vector<std::int64_t> labels;
    for (const Sample& sample : samples) {
      lengths.push_back(std::ssize(sample.pixels) / row_size);
      labels.push_back(sample.label);
      longest = std::max(longest, lengths.back());
    }
    std::vector<std::uint8_t> rows;
    for (Sample& sample : samples) {
      sample.pixels.resize(static_cast<std::size_t>(longest * row_size));
      rows.insert(rows.end(), sample.pixels.begin(), sample.pixels.end());
    }
    return {ls::tensor(rows, {std::ssize(samples), longest, row_size}), ls::tensor(lengths),
            ls::tensor(labels)};
  }
};

struct Classifier {
  ls::nn::LSTM<float> lstm{row_size, 64, {.batch_first = true, .bidirectional = true}};
  ls::nn::Linear<float> head{2 * 64, 10};
  LOCKSTEP_MODULE(lstm, head)

  ls::Tensor<float> forward(const Batch& batch) const {
    const auto [outputs, state] = lstm(example::standardized(batch.rows), batch.lengths);
    const ls::Tensor<float>& h = std::get<0>(state);  // [2, batch, 64]: where each direction ended.
    return head(ls::cat({select(h, 0, 0), select(h, 0, 1)}, 1));
  }
};

double accuracy_on(ls::DataParallel<Classifier>& net, const Sequences& sequences) {
  const ls::NoGrad no_grad;
  net.eval();
  const auto accuracy_of = [](Classifier& m, const Batch& batch) {
    return ls::accuracy(m(batch), batch.labels);
  };
  ls::MeanMetric share;
  for (const Batch& batch : ls::data::Loader(sequences, {.batch_size = 256})) {
    share.update(net.run(accuracy_of, batch), batch.labels.size(0));
  }
  return share.compute();
}

int lstm(const Options& options) {
  const std::int64_t epochs = options.epochs;
  ls::manual_seed(options.seed);
  const Sequences train_set{example::fashion_mnist(options.data, ls::data::Split::train)};
  const Sequences test_set{example::fashion_mnist(options.data, ls::data::Split::test)};
  ls::data::Loader loader(train_set, {.batch_size = options.batch_size, .shuffle = true});

  ls::DataParallel net(Classifier{}, {.devices = example::chosen_devices(options.devices)});
  std::cout << net.module() << '\n';
  ls::optim::Adam adam(net.parameters(), {.lr = 0.01});
  ls::optim::CosineAnnealingLR schedule(adam, {.T_max = epochs * loader.size()});

  for (std::int64_t epoch = 1; epoch <= epochs; ++epoch) {
    ls::ProgressBar progress("epoch " + std::to_string(epoch) + "/" + std::to_string(epochs),
                             loader.size());
    for (const Batch& batch : loader) {
      adam.zero_grad();
      const auto loss = net.run(
          [](Classifier& m, const Batch& shard) { return cross_entropy(m(shard), shard.labels); },
          batch);
      loss.backward();
      ls::clip_grad_norm(net.parameters(), 1.0);
      adam.step();
      schedule.step();
      progress.step(batch.labels.size(0), {{"loss", loss}});
    }
  }
  std::printf("test accuracy %.4f\n", accuracy_on(net, test_set));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Trains a bidirectional LSTM on Fashion-MNIST. Each image is the sequence of its rows that\n"
      "are not blank, so a shoe's is shorter than a coat's.",
      "lstm");
  example::add_text(app, "--devices", "SPEC", options.devices,
                    "\"auto\", \"cuda\", or a list such as cuda:0,cuda:1 (default: auto)");
  example::add_integer(app, "--epochs", options.epochs,
                       "passes over the training set (default: 2)");
  example::add_integer(app, "--batch-size", options.batch_size,
                       "sequences in a step, over all devices together (default: 128)");
  example::add_integer(app, "--seed", options.seed,
                       "of the initial weights and the order of samples (default: 0)", 0);
  example::add_text(app, "--data", "DIR", options.data,
                    "the folder of the four IDX files (default: as for quickstart)");
  return example::run(app, argc, argv, [&] { return lstm(options); });
}
