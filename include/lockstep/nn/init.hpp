#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

#include "lockstep/core/modes.hpp"
#include "lockstep/ops/assignment.hpp"
#include "lockstep/tensor/random.hpp"

namespace lockstep::detail {

/// A weight's fan-in is the number of inputs to each output, and its fan-out is the reverse.
struct Fans {
  double in;
  double out;
};

Fans fans_of(const char* operation, const Shape& shape);

double chosen_fan(const char* operation, const Shape& shape, std::string_view mode);

/// Overwrites `target` with random numbers. They depend on the generator's state and on the shape,
/// but not on the device or the memory layout.
void draw_into(const char* operation, const Var& target, const Draw& draw);

void draw_truncated_normal(const Var& target, double mean, double deviation, double low,
                           double high);

void draw_orthogonal(const Var& target, double gain);

/// Whether this thread is building a module for `skip_init`.
LOCKSTEP_VISIBLE inline bool& skips_init() {
  static thread_local constinit bool skips = false;
  return skips;
}

/// Returns a new parameter's random values on the default device, or NaN under `skip_init`.
Var initial_values(const char* operation, const Draw& draw, const Shape& shape, DType dtype);

/// Makes a parameter that is uniform between -1 / sqrt(fan) and 1 / sqrt(fan), which is how PyTorch
/// initialises linear, convolutional and recurrent layers.
Var uniform_state(const Shape& shape, DType dtype, std::int64_t fan, bool is_channels_last);

}  // namespace lockstep::detail

namespace lockstep::nn {

/// Builds `M(arguments...)` without drawing its weights, for a module that is about to be loaded.
/// Whatever a layer or a function of `nn::init` would draw is NaN instead, so a weight that no file
/// fills does not go unnoticed. Later random numbers are the same as after an ordinary build. See
/// docs/checkpoints.md#fine-tuning.
template <class M, class... Arguments>
  requires std::constructible_from<M, Arguments...>
M skip_init(Arguments&&... arguments) {
  const detail::Scoped skipping(detail::skips_init(), true);
  return M(std::forward<Arguments>(arguments)...);
}

}  // namespace lockstep::nn

// PyTorch's initialisers. Each overwrites a tensor on every replica and returns it. Autograd does
// not record the write.
namespace lockstep::nn::init {

/// Returns the recommended gain for a nonlinearity. `slope` is the negative slope of "leaky_relu".
/// The others are "linear", "sigmoid", "tanh", "relu", "selu" and the names that start with "conv".
inline double calculate_gain(std::string_view nonlinearity, double slope = 0.01) {
  if (nonlinearity == "linear" || nonlinearity == "sigmoid" || nonlinearity.starts_with("conv")) {
    return 1;
  }
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::sqrt(2.0);
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + slope * slope));
  if (nonlinearity == "selu") return 0.75;
  detail::fail("calculate_gain: there is no nonlinearity '", nonlinearity,
               "'; use linear, conv2d, sigmoid, tanh, relu, leaky_relu or selu");
}

/// `constant_`, `zeros_` and `ones_` set every element. Like all initialisers, they overwrite the
/// tensor on every replica and return it, and autograd does not record the write.
template <class T>
Tensor<T> constant_(const Tensor<T>& x, detail::Scalar value) {
  const NoGrad no_grad;
  return x.fill_(value);
}

template <class T>
Tensor<T> zeros_(const Tensor<T>& x) {
  return constant_(x, 0);
}

template <class T>
Tensor<T> ones_(const Tensor<T>& x) {
  return constant_(x, 1);
}

/// Draws each element uniformly from between `low` and `high`.
template <Floating T>
Tensor<T> uniform_(const Tensor<T>& x, double low = 0, double high = 1) {
  if (!(low <= high)) {
    detail::fail("uniform_: the bounds ", low, " and ", high, " are out of order");
  }
  detail::draw_into("uniform_", detail::var(x), {detail::Distribution::uniform, low, high - low});
  return x;
}

/// Draws each element from a normal distribution. `deviation` is 0 or more.
template <Floating T>
Tensor<T> normal_(const Tensor<T>& x, double mean = 0, double deviation = 1) {
  if (!(deviation >= 0)) detail::fail("normal_: the deviation is ", deviation, "; give 0 or more");
  detail::draw_into("normal_", detail::var(x), {detail::Distribution::normal, mean, deviation});
  return x;
}

/// Draws uniformly from within `gain * sqrt(6 / (fan_in + fan_out))` of 0. `x` has two dimensions
/// or more. Its fan-in is `size(1)` and its fan-out `size(0)`, each times the later sizes.
template <Floating T>
Tensor<T> xavier_uniform_(const Tensor<T>& x, double gain = 1) {
  const detail::Fans fans = detail::fans_of("xavier_uniform_", x.shape());
  const double bound = gain * std::sqrt(6 / (fans.in + fans.out));
  return uniform_(x, -bound, bound);
}

/// Draws normal numbers with the deviation `gain * sqrt(2 / (fan_in + fan_out))`, with the fans of
/// `xavier_uniform_`.
template <Floating T>
Tensor<T> xavier_normal_(const Tensor<T>& x, double gain = 1) {
  const detail::Fans fans = detail::fans_of("xavier_normal_", x.shape());
  return normal_(x, 0, gain * std::sqrt(2 / (fans.in + fans.out)));
}

/// Draws uniformly from within `gain * sqrt(3 / fan)` of 0. `mode` is "fan_in" or "fan_out".
/// `slope` and `nonlinearity` are passed to `calculate_gain`.
template <Floating T>
Tensor<T> kaiming_uniform_(const Tensor<T>& x, double slope = 0, std::string_view mode = "fan_in",
                           std::string_view nonlinearity = "leaky_relu") {
  const double fan = detail::chosen_fan("kaiming_uniform_", x.shape(), mode);
  const double bound = calculate_gain(nonlinearity, slope) * std::sqrt(3 / fan);
  return uniform_(x, -bound, bound);
}

/// Draws normal numbers with the deviation `gain / sqrt(fan)`, with the arguments of
/// `kaiming_uniform_`.
/// ```cpp
/// ls::nn::init::kaiming_normal_(net.module().head.weight, 0, "fan_out", "relu");
/// ```
template <Floating T>
Tensor<T> kaiming_normal_(const Tensor<T>& x, double slope = 0, std::string_view mode = "fan_in",
                          std::string_view nonlinearity = "leaky_relu") {
  const double fan = detail::chosen_fan("kaiming_normal_", x.shape(), mode);
  return normal_(x, 0, calculate_gain(nonlinearity, slope) / std::sqrt(fan));
}

/// Draws from the part of a normal distribution that lies between `a` and `b`. Those are values,
/// and not multiples of the deviation.
template <Floating T>
Tensor<T> trunc_normal_(const Tensor<T>& x, double mean = 0, double deviation = 1, double a = -2,
                        double b = 2) {
  detail::draw_truncated_normal(detail::var(x), mean, deviation, a, b);
  return x;
}

/// Takes `x` as a matrix [size(0), the other sizes], and makes its rows orthogonal and of length
/// `gain`, or its columns if those are fewer. All such matrices are equally likely.
template <Floating T>
Tensor<T> orthogonal_(const Tensor<T>& x, double gain = 1) {
  detail::draw_orthogonal(detail::var(x), gain);
  return x;
}

}  // namespace lockstep::nn::init

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/init-inl.hpp"
#endif
