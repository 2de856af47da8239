#pragma once

#include <array>
#include <cstdint>
#include <lockstep/lockstep.hpp>

// ResNets with torchvision's layout and keys, so that published weights load as they are. Each
// ReLU and residual addition runs inside the batch norm before it.
namespace example {

namespace ls = lockstep;

template <class T>
ls::nn::Conv2d<T> resnet_conv(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel,
                              std::int64_t stride = 1) {
  ls::nn::Conv2d<T> conv(inputs, outputs, kernel,
                         {.stride = stride, .padding = kernel / 2, .bias = false});
  ls::nn::init::kaiming_normal_(conv.weight, 0, "fan_out", "relu");
  return conv;
}

/// The identity, unless the block changes the shape.
template <class T>
ls::nn::Sequential<T> resnet_shortcut(std::int64_t inputs, std::int64_t outputs,
                                      std::int64_t stride) {
  if (inputs == outputs && stride == 1) return {};
  return {resnet_conv<T>(inputs, outputs, 1, stride), ls::nn::BatchNorm2d<T>(outputs)};
}

template <class T>
struct BasicBlock {
  static constexpr std::int64_t expansion = 1;

  BasicBlock(std::int64_t inputs, std::int64_t width, std::int64_t stride)
      : conv1(resnet_conv<T>(inputs, width, 3, stride)),
        bn1(width, {.relu = true}),
        conv2(resnet_conv<T>(width, width, 3)),
        bn2(width, {.relu = true}),
        downsample(resnet_shortcut<T>(inputs, width, stride)) {}

  ls::Tensor<T> forward(const ls::Tensor<T>& x) const {
    const ls::Tensor<T> shortcut = downsample(x);
    return bn2(conv2(bn1(conv1(x))), shortcut);
  }

  ls::nn::Conv2d<T> conv1;
  ls::nn::BatchNorm2d<T> bn1;
  ls::nn::Conv2d<T> conv2;
  ls::nn::BatchNorm2d<T> bn2;
  ls::nn::Sequential<T> downsample;
  LOCKSTEP_MODULE(conv1, bn1, conv2, bn2, downsample)
};

template <class T>
struct Bottleneck {
  static constexpr std::int64_t expansion = 4;

  Bottleneck(std::int64_t inputs, std::int64_t width, std::int64_t stride)
      : conv1(resnet_conv<T>(inputs, width, 1)),
        bn1(width, {.relu = true}),
        conv2(resnet_conv<T>(width, width, 3, stride)),
        bn2(width, {.relu = true}),
        conv3(resnet_conv<T>(width, width * expansion, 1)),
        bn3(width * expansion, {.relu = true}),
        downsample(resnet_shortcut<T>(inputs, width * expansion, stride)) {}

  ls::Tensor<T> forward(const ls::Tensor<T>& x) const {
    const ls::Tensor<T> shortcut = downsample(x);
    return bn3(conv3(bn2(conv2(bn1(conv1(x))))), shortcut);
  }

  ls::nn::Conv2d<T> conv1;
  ls::nn::BatchNorm2d<T> bn1;
  ls::nn::Conv2d<T> conv2;
  ls::nn::BatchNorm2d<T> bn2;
  ls::nn::Conv2d<T> conv3;
  ls::nn::BatchNorm2d<T> bn3;
  ls::nn::Sequential<T> downsample;
  LOCKSTEP_MODULE(conv1, bn1, conv2, bn2, conv3, bn3, downsample)
};

/// Made by `resnet18` or `resnet50`.
template <class T = float>
struct ResNet {
  ls::nn::Conv2d<T> conv1;
  ls::nn::BatchNorm2d<T> bn1;
  ls::nn::Sequential<T> layer1;
  ls::nn::Sequential<T> layer2;
  ls::nn::Sequential<T> layer3;
  ls::nn::Sequential<T> layer4;
  ls::nn::Linear<T> fc;
  LOCKSTEP_MODULE(conv1, bn1, layer1, layer2, layer3, layer4, fc)

  /// All but the head: [N, 3, H, W] to [N, fc.in_features].
  ls::Tensor<T> features(const ls::Tensor<T>& images) const {
    const ls::Tensor<T> x = max_pool2d(bn1(conv1(images)), 3, 2, 1);
    return flatten(adaptive_avg_pool2d(layer4(layer3(layer2(layer1(x)))), 1), 1);
  }

  ls::Tensor<T> forward(const ls::Tensor<T>& images) const { return fc(features(images)); }
};

template <class T, class Block>
ResNet<T> resnet(const std::array<int, 4>& depths, std::int64_t classes) {
  std::int64_t channels = 64;
  const auto stage = [&channels](int depth, std::int64_t width, std::int64_t stride) {
    ls::nn::Sequential<T> blocks;
    for (int i = 0; i < depth; ++i) {
      blocks.push_back(Block(channels, width, i == 0 ? stride : 1));
      channels = width * Block::expansion;
    }
    return blocks;
  };
  return {resnet_conv<T>(3, 64, 7, 2),
          ls::nn::BatchNorm2d<T>(64, {.relu = true}),
          stage(depths[0], 64, 1),
          stage(depths[1], 128, 2),
          stage(depths[2], 256, 2),
          stage(depths[3], 512, 2),
          ls::nn::Linear<T>(512 * Block::expansion, classes)};
}

template <class T = float>
ResNet<T> resnet18(std::int64_t classes = 1000) {
  return resnet<T, BasicBlock<T>>({2, 2, 2, 2}, classes);
}

template <class T = float>
ResNet<T> resnet50(std::int64_t classes = 1000) {
  return resnet<T, Bottleneck<T>>({3, 4, 6, 3}, classes);
}

}  // namespace example
