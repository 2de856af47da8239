#pragma once

#include <cmath>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <optional>

namespace example {

namespace ls = lockstep;

/// A residual block whose channels are shifted by a condition [N, features].
template <class T>
struct ConditionedBlock {
  ConditionedBlock(std::int64_t in, std::int64_t out, std::int64_t features)
      : norm1(4, in),
        conv1(in, out, 3, {.padding = 1}),
        shift(features, out),
        norm2(4, out),
        conv2(out, out, 3, {.padding = 1}) {
    if (in != out) shortcut.emplace(in, out, 1);
  }

  ls::nn::GroupNorm<T> norm1;
  ls::nn::Conv2d<T> conv1;
  ls::nn::Linear<T> shift;
  ls::nn::GroupNorm<T> norm2;
  ls::nn::Conv2d<T> conv2;
  std::optional<ls::nn::Conv2d<T>> shortcut;
  LOCKSTEP_MODULE(norm1, conv1, shift, norm2, conv2, shortcut)

  ls::Tensor<T> forward(const ls::Tensor<T>& x, const ls::Tensor<T>& condition) const {
    using ls::indexing::Ellipsis, ls::indexing::None;
    const auto hidden = conv1(silu(norm1(x))) + shift(condition).index({Ellipsis, None, None});
    return conv2(silu(norm2(hidden))) + (shortcut ? (*shortcut)(x) : x);
  }
};

/// A U-Net for grey images whose sides are multiples of 4, conditioned on each image's time step
/// and label. Its three levels have 1, 2 and 4 times `width` channels, which is a multiple of 4.
template <class T>
struct DiffusionUNet {
  DiffusionUNet(std::int64_t width, std::int64_t classes)
      : frequencies(exp(ls::linspace<T>(0, -std::log(1000.0), 2 * width))),
        time(4 * width, 4 * width),
        label(classes, 4 * width),
        mix(4 * width, 4 * width),
        stem(1, width, 3, {.padding = 1}),
        down1(width, width, 4 * width),
        down2(width, 2 * width, 4 * width),
        middle1(2 * width, 4 * width, 4 * width),
        middle2(4 * width, 4 * width, 4 * width),
        up2(6 * width, 2 * width, 4 * width),
        up1(3 * width, width, 4 * width),
        norm(4, width),
        head(width, 1, 3, {.padding = 1}) {}

  ls::Buffer<T> frequencies;
  ls::nn::Linear<T> time;
  ls::nn::Embedding<T> label;
  ls::nn::Linear<T> mix;
  ls::nn::Conv2d<T> stem;
  ConditionedBlock<T> down1, down2, middle1, middle2, up2, up1;
  ls::nn::GroupNorm<T> norm;
  ls::nn::Conv2d<T> head;
  LOCKSTEP_MODULE(frequencies, time, label, mix, stem, down1, down2, middle1, middle2, up2, up1,
                  norm, head)

  /// `x` is [N, 1, height, width], and so is the result. `times` and `labels` are [N].
  ls::Tensor<T> forward(const ls::Tensor<T>& x, const ls::Tensor<std::int64_t>& times,
                        const ls::Tensor<std::int64_t>& labels) const {
    const auto phases = outer(ls::cast<T>(times), frequencies);
    const auto waves = ls::cat({sin(phases), cos(phases)}, 1);
    const auto condition = silu(mix(silu(time(waves)) + label(labels)));
    const auto joined = [](const ls::Tensor<T>& coarse, const ls::Tensor<T>& skip) {
      return ls::cat({interpolate(coarse, {.scale_factor = 2}), skip}, 1);
    };

    const auto full = down1(stem(x), condition);
    const auto half = down2(avg_pool2d(full, 2), condition);
    const auto quarter = middle2(middle1(avg_pool2d(half, 2), condition), condition);
    const auto rising = up2(joined(quarter, half), condition);
    return head(silu(norm(up1(joined(rising, full), condition))));
  }
};

}  // namespace example
