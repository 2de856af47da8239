#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "sim/gpus.hpp"

namespace lockstep::test {

/// The network of examples/quickstart.cpp, whose widths are the defaults.
template <class T, int Channels = 32, int Side = 28, int Hidden = 128>
struct FashionNet {
  nn::Conv2d<T> conv1{1, Channels, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm2d<T> norm1{Channels};
  nn::Conv2d<T> conv2{Channels, 2 * Channels, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm2d<T> norm2{2 * Channels};
  nn::Linear<T> hidden{2 * Channels * (Side / 4) * (Side / 4), Hidden};
  nn::Linear<T> head{Hidden, 10};
  LOCKSTEP_MODULE(conv1, norm1, conv2, norm2, hidden, head)

  Tensor<T> forward(const Tensor<std::uint8_t>& pixels) {
    Tensor<T> x = cast<T>((cast<float>(pixels) - 72.94) / 90.02);
    x = max_pool2d(relu(norm1(conv1(x))), 2);
    x = max_pool2d(relu(norm2(conv2(x))), 2);
    return head(relu(hidden(flatten(x, 1))));
  }
};

using TinyNet = FashionNet<float, 2, 4, 8>;

inline const auto fashion_loss = [](auto& net, const auto& pixels, const auto& labels) {
  return cross_entropy(net(pixels), labels);
};

/// The same weights and batch each time, in buckets that are small enough to be several.
struct TinyTraining {
  explicit TinyTraining(std::vector<Device> list, Seconds timeout = detail::default_timeout,
                        bool sharded = false)
      : net(seeded(), {.devices = std::move(list), .timeout = timeout, .bucket_bytes = 512}),
        adam(net.parameters(), {.lr = 0.01, .sharded = sharded}) {}

  Tensor<float> forward() {
    adam.zero_grad();
    if (!recomputes) return net.run(fashion_loss, pixels, labels);
    return net.run(
        [](auto& m, const auto& x, const auto& y) { return recompute(fashion_loss, m, x, y); },
        pixels, labels);
  }

  void step() {
    forward().backward();
    adam.step();
  }

  void wait() const {
    for (const Device place : net.devices()) synchronize(place);
  }

  /// Of every replica.
  std::vector<std::vector<float>> weights() const {
    const NoGrad only_reading;
    std::vector<std::vector<float>> all;
    for (std::size_t rank = 0; rank < net.devices().size(); ++rank) {
      for (const auto& parameter : net.replica(rank).parameters()) {
        all.push_back(empty<float>(parameter.shape()).copy_(parameter).to_vector());
      }
    }
    return all;
  }

  static TinyNet seeded() {
    manual_seed(1);
    return {};
  }

  bool recomputes = false;
  DataParallel<TinyNet> net;
  optim::Adam adam;
  Tensor<std::uint8_t> pixels = cast<std::uint8_t>(rand<float>({7, 1, 4, 4}) * 255);
  Tensor<std::int64_t> labels = tensor<std::int64_t>({3, 1, 4, 1, 5, 9, 2});
};

/// Those GPUs, after a step on them. A run with a short deadline needs that, since on a busy
/// machine loading cuDNN and planning can take longer than the deadline.
inline std::vector<Device> warmed_up_gpus(std::initializer_list<int> indices) {
  TinyTraining training(gpus(indices));
  training.step();
  training.wait();
  return gpus(indices);
}

}  // namespace lockstep::test
