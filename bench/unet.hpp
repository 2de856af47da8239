#pragma once

#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <optional>

// The `diffusion` workload: a small U-Net, written as a user would, with no option for speed.
namespace bench {

namespace ls = lockstep;

template <class T>
struct ResidualBlock {
  ResidualBlock(std::int64_t in, std::int64_t out)
      : norm1(8, in),
        conv1(in, out, 3, {.padding = 1}),
        norm2(8, out),
        conv2(out, out, 3, {.padding = 1}) {
    if (in != out) shortcut.emplace(in, out, 1);
  }

  ls::nn::GroupNorm<T> norm1;
  ls::nn::Conv2d<T> conv1;
  ls::nn::GroupNorm<T> norm2;
  ls::nn::Conv2d<T> conv2;
  std::optional<ls::nn::Conv2d<T>> shortcut;
  LOCKSTEP_MODULE(norm1, conv1, norm2, conv2, shortcut)

  ls::Tensor<T> forward(const ls::Tensor<T>& x) const {
    const auto hidden = conv1(silu(norm1(x)));
    return conv2(silu(norm2(hidden))) + (shortcut ? (*shortcut)(x) : x);
  }
};

template <class T>
struct UNet {
  ls::nn::Conv2d<T> stem{3, 32, 3, {.padding = 1}};
  ResidualBlock<T> down1{32, 32};
  ResidualBlock<T> down2{32, 64};
  ResidualBlock<T> middle{64, 128};
  ResidualBlock<T> up2{128 + 64, 64};
  ResidualBlock<T> up1{64 + 32, 32};
  ls::nn::GroupNorm<T> norm{8, 32};
  ls::nn::Conv2d<T> head{32, 3, 3, {.padding = 1}};
  LOCKSTEP_MODULE(stem, down1, down2, middle, up2, up1, norm, head)

  ls::Tensor<T> forward(const ls::Tensor<T>& images) const {
    const auto joined = [](const ls::Tensor<T>& coarse, const ls::Tensor<T>& skip) {
      return ls::cat({interpolate(coarse, {.scale_factor = 2}), skip}, 1);
    };
    const auto full = down1(stem(images));
    const auto half = down2(avg_pool2d(full, 2));
    const auto quarter = middle(avg_pool2d(half, 2));
    return head(silu(norm(up1(joined(up2(joined(quarter, half)), full)))));
  }
};

}  // namespace bench
