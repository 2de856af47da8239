#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <numbers>

#include "diffusion_unet.hpp"

// A diffusion model's loss and sampler. Both are meant for `run`, and draw the same numbers on any
// number of devices.
//
// At time t an image has become cos(a) * image + sin(a) * noise, where the angle a grows with t
// from 0 to a right angle. The network predicts the derivative of that by a, called the velocity.
// Unlike a prediction of the noise, it gives a usable image even where almost all is noise.
namespace example {

constexpr std::int64_t diffusion_times = 1000;
constexpr double angle_per_time = std::numbers::pi / 2 / diffusion_times;

/// `images` are [N, 1, height, width], from -1 to 1.
template <class T>
ls::Tensor<T> diffusion_loss(const DiffusionUNet<T>& net, const ls::Tensor<T>& images,
                             const ls::Tensor<std::int64_t>& labels) {
  const auto times = randint_rows(images, 1, diffusion_times + 1);
  const auto noise = randn_like(images);
  const auto angles = reshape(ls::cast<T>(times) * angle_per_time, {-1, 1, 1, 1});
  const auto noisy = cos(angles) * images + sin(angles) * noise;
  const auto velocity = cos(angles) * noise - sin(angles) * images;
  return mse_loss(net(noisy, times, labels), velocity);
}

/// Turns the noise `x` into images of the given labels, in up to `diffusion_times` steps. Each step
/// estimates the images, and then draws from what they could have been at an earlier time.
template <class T>
ls::Tensor<T> denoise(const DiffusionUNet<T>& net, ls::Tensor<T> x,
                      const ls::Tensor<std::int64_t>& labels, std::int64_t steps) {
  for (std::int64_t step = steps; step > 0; --step) {
    const std::int64_t time = diffusion_times * step / steps;
    const std::int64_t earlier = diffusion_times * (step - 1) / steps;
    const double from = double(time) * angle_per_time;
    const double to = double(earlier) * angle_per_time;
    const auto velocity = net(x, full_like(labels, time), labels);
    const auto images = clamp(std::cos(from) * x - std::sin(from) * velocity, -1, 1);

    // This share of the noise's variance was there at the earlier time already.
    const double kept = std::pow(std::tan(to) / std::tan(from), 2);
    const auto noise = (x - std::cos(from) * images) / std::sin(from);
    x = std::cos(to) * images +
        std::sin(to) * (std::sqrt(kept) * noise + std::sqrt(1 - kept) * randn_like(x));
  }
  return x;
}

/// The decay for an average of the weights. It starts low, so that the random weights are soon
/// forgotten.
inline double warmed_decay(std::int64_t updates) {
  return std::min(0.999, double(updates + 1) / double(updates + 10));
}

}  // namespace example
