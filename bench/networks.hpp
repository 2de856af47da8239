#pragma once

#include <lockstep/lockstep.hpp>

// The small workloads, written as a user would, with no option for speed.
namespace bench {

namespace ls = lockstep;

struct Mlp {
  ls::nn::Linear<float> first{784, 256};
  ls::nn::Linear<float> second{256, 256};
  ls::nn::Linear<float> head{256, 10};
  LOCKSTEP_MODULE(first, second, head)

  ls::Tensor<float> forward(const ls::Tensor<float>& x) {
    return head(relu(second(relu(first(x)))));
  }
};

struct ConvNet {
  ls::nn::Conv2d<float> conv1{1, 32, 3, {.padding = 1, .bias = false}};
  ls::nn::BatchNorm2d<float> norm1{32};
  ls::nn::Conv2d<float> conv2{32, 64, 3, {.padding = 1, .bias = false}};
  ls::nn::BatchNorm2d<float> norm2{64};
  ls::nn::Linear<float> hidden{3136, 128};
  ls::nn::Linear<float> head{128, 10};
  LOCKSTEP_MODULE(conv1, norm1, conv2, norm2, hidden, head)

  ls::Tensor<float> forward(ls::Tensor<float> x) {
    x = max_pool2d(relu(norm1(conv1(x))), 2);
    x = max_pool2d(relu(norm2(conv2(x))), 2);
    return head(relu(hidden(flatten(x, 1))));
  }
};

}  // namespace bench
