#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// The optimizers that have a fused kernel. Any other is an `UpdateMethod` composed of other
/// kernels.
enum class UpdateKernel : std::uint8_t { sgd, adam, rmsprop, adagrad, adadelta };

/// The settings that the update kernel gets for one step. They have PyTorch's meanings.
struct UpdateRule {
  UpdateKernel kernel = UpdateKernel::sgd;
  double lr = 0;
  double weight_decay = 0;
  bool maximize = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0;
  double beta2 = 0;  ///< Also RMSprop's `alpha` and Adadelta's `rho`.
  double eps = 0;
  bool decoupled_decay = false;
  bool amsgrad = false;
  bool centered = false;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
};

namespace math {

// Each functor is constructed once for a tensor, from the rule and perhaps the number of the step
// (1 for the first), and is then called for every element. The overload that is called decides
// which state is touched.

template <class T>
struct SgdUpdate {
  T lr, sign, weight_decay, momentum, gradient_weight;
  bool nesterov;

  LOCKSTEP_HOST_DEVICE SgdUpdate(const UpdateRule& rule, std::int64_t step)
      : lr(T(rule.lr)),
        sign(rule.maximize ? -1 : 1),
        weight_decay(T(rule.weight_decay)),
        momentum(T(rule.momentum)),
        gradient_weight(step == 1 ? T(1) : T(1 - rule.dampening)),
        nesterov(rule.nesterov) {}

  LOCKSTEP_HOST_DEVICE T direction(T weight, T grad) const {
    return weight_decay != 0 ? sign * grad + weight_decay * weight : sign * grad;
  }
  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad) const {
    weight -= lr * direction(weight, grad);
  }
  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& velocity) const {
    const T g = direction(weight, grad);
    velocity = momentum * velocity + gradient_weight * g;
    weight -= lr * (nesterov ? g + momentum * velocity : velocity);
  }
};

template <class T>
struct AdamUpdate {
  T sign, coupled_decay, shrink, mean_weight, beta2, square_weight, step_size, root_correction, eps;

  LOCKSTEP_HOST_DEVICE AdamUpdate(const UpdateRule& rule, std::int64_t step)
      : sign(rule.maximize ? -1 : 1),
        coupled_decay(rule.decoupled_decay ? T(0) : T(rule.weight_decay)),
        shrink(rule.decoupled_decay ? T(1 - rule.lr * rule.weight_decay) : T(1)),
        mean_weight(T(1 - rule.beta1)),
        beta2(T(rule.beta2)),
        square_weight(T(1 - rule.beta2)),
        step_size(T(rule.lr / (1 - std::pow(rule.beta1, static_cast<double>(step))))),
        root_correction(T(std::sqrt(1 - std::pow(rule.beta2, static_cast<double>(step))))),
        eps(T(rule.eps)) {}

  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& mean, T& square) const {
    update_moments(weight, grad, mean, square);
    descend(weight, mean, square);
  }
  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& mean, T& square, T& max_square) const {
    update_moments(weight, grad, mean, square);
    max_square = max_square > square ? max_square : square;
    descend(weight, mean, max_square);
  }

  LOCKSTEP_HOST_DEVICE void update_moments(T weight, T grad, T& mean, T& square) const {
    const T g = coupled_decay != 0 ? sign * grad + coupled_decay * weight : sign * grad;
    mean += mean_weight * (g - mean);
    square = beta2 * square + square_weight * g * g;
  }
  LOCKSTEP_HOST_DEVICE void descend(T& weight, T mean, T square) const {
    weight = shrink * weight - step_size * mean / (std::sqrt(square) / root_correction + eps);
  }
};

/// What RMSprop, Adagrad and Adadelta have in common.
template <class T>
struct AdaptiveUpdate {
  T lr, sign, weight_decay, eps, old_weight, new_weight;

  LOCKSTEP_HOST_DEVICE explicit AdaptiveUpdate(const UpdateRule& rule)
      : lr(T(rule.lr)),
        sign(rule.maximize ? -1 : 1),
        weight_decay(T(rule.weight_decay)),
        eps(T(rule.eps)),
        old_weight(T(rule.beta2)),
        new_weight(T(1 - rule.beta2)) {}

  LOCKSTEP_HOST_DEVICE T direction(T weight, T grad) const {
    return weight_decay != 0 ? sign * grad + weight_decay * weight : sign * grad;
  }
  LOCKSTEP_HOST_DEVICE void average_square(T& average, T value) const {
    average = old_weight * average + new_weight * value * value;
  }
};

template <class T>
struct RmspropUpdate {
  AdaptiveUpdate<T> base;
  T momentum;

  LOCKSTEP_HOST_DEVICE explicit RmspropUpdate(const UpdateRule& rule)
      : base(rule), momentum(T(rule.momentum)) {}

  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& square) const {
    weight -= base.lr * scaled(base.direction(weight, grad), square, 0);
  }
  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& square, T& velocity) const {
    velocity = momentum * velocity + scaled(base.direction(weight, grad), square, 0);
    weight -= base.lr * velocity;
  }
  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& square, T& velocity, T& mean) const {
    const T g = base.direction(weight, grad);
    mean += base.new_weight * (g - mean);
    velocity = momentum * velocity + scaled(g, square, mean);
    weight -= base.lr * velocity;
  }

  LOCKSTEP_HOST_DEVICE T scaled(T g, T& square, T mean) const {
    base.average_square(square, g);
    return g / (std::sqrt(square - mean * mean) + base.eps);
  }
};

template <class T>
struct AdagradUpdate {
  AdaptiveUpdate<T> base;
  T step_size;
  T initial_sum;  ///< All state starts as zeros, so the first step adds this.

  LOCKSTEP_HOST_DEVICE AdagradUpdate(const UpdateRule& rule, std::int64_t step)
      : base(rule),
        step_size(T(rule.lr) / T(1 + static_cast<double>(step - 1) * rule.lr_decay)),
        initial_sum(step == 1 ? T(rule.initial_accumulator_value) : T(0)) {}

  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& sum) const {
    const T g = base.direction(weight, grad);
    sum += initial_sum + g * g;
    weight -= step_size * g / (std::sqrt(sum) + base.eps);
  }
};

template <class T>
struct AdadeltaUpdate {
  AdaptiveUpdate<T> base;

  LOCKSTEP_HOST_DEVICE explicit AdadeltaUpdate(const UpdateRule& rule) : base(rule) {}

  LOCKSTEP_HOST_DEVICE void operator()(T& weight, T grad, T& square, T& delta_square) const {
    const T g = base.direction(weight, grad);
    base.average_square(square, g);
    const T delta = std::sqrt(delta_square + base.eps) / std::sqrt(square + base.eps) * g;
    base.average_square(delta_square, delta);
    weight -= base.lr * delta;
  }
};

/// Returns the factor that brings gradients of this total norm down to `max_norm`, as in PyTorch.
/// It is NaN if the norm is.
LOCKSTEP_HOST_DEVICE inline double clip_factor(double norm, double max_norm) {
  const double ratio = max_norm / (norm + 1e-6);
  return ratio > 1 ? 1 : ratio;
}

}  // namespace math
}  // namespace lockstep::detail
