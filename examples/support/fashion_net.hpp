#pragma once

#include <cstdint>
#include <lockstep/lockstep.hpp>

#include "support/fashion_mnist.hpp"

namespace example {

namespace ls = lockstep;

template <class T>
struct FashionNet {
  ls::nn::Conv2d<T> conv1{1, 32, 3, {.padding = 1, .bias = false}};
  ls::nn::BatchNorm2d<T> norm1{32};
  ls::nn::Conv2d<T> conv2{32, 64, 3, {.padding = 1, .bias = false}};
  ls::nn::BatchNorm2d<T> norm2{64};
  ls::nn::Linear<T> hidden{64 * 7 * 7, 128};
  ls::nn::Linear<T> head{128, 10};
  LOCKSTEP_MODULE(conv1, norm1, conv2, norm2, hidden, head)

  // Pixels are copied to the device as bytes, a quarter of their size as floats.
  ls::Tensor<T> forward(const ls::Tensor<std::uint8_t>& pixels) {
    ls::Tensor<T> x = ls::cast<T>(standardized(pixels));
    x = max_pool2d(relu(norm1(conv1(x))), 2);
    x = max_pool2d(relu(norm2(conv2(x))), 2);
    return head(relu(hidden(flatten(x, 1))));
  }
};

}  // namespace example
