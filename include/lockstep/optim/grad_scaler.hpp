#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/ops/operands.hpp"
#include "lockstep/optim/grad_scaler_options.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep {
namespace optim {
class GradScaler;
}  // namespace optim
namespace detail {

struct ScalerCore;  // Defined in scaler_core.hpp, which users' files need not read.

/// Gives an enabled scaler a checkpoint's values, with the scale in `init_scale`. If one is not
/// allowed, this throws and changes nothing.
void resume_scaler(optim::GradScaler& scaler, const optim::GradScalerOptions& saved,
                   std::int64_t growth_tracker);

}  // namespace detail
namespace optim {

/// Multiplies the loss by a scale, so that small gradients do not vanish in `float16`, and divides
/// the gradients by it before the step. If a gradient is not finite on any replica or process, all
/// skip the step, and the scale falls. The devices decide that, so the host never waits for them.
/// A scaler is a checkpoint's part.
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler {
 public:
  /// One scaler serves any number of losses and optimizers, on any devices.
  explicit GradScaler(const GradScalerOptions& options = {});
  /// A scaler can be moved, but not copied.
  GradScaler(GradScaler&&) noexcept;
  /// Takes the other's scale and settings.
  GradScaler& operator=(GradScaler&&) noexcept;
  ~GradScaler();

  /// Returns `outputs`, of any shape, times the scale. A 16-bit tensor is first widened to `float`,
  /// where the product fits. This alone may also be called inside a replica.
  template <class T>
  Tensor<detail::Wide<T>> scale(const Tensor<T>& outputs) const {
    detail::require_real<T>();
    return detail::typed<detail::Wide<T>>(scaled(detail::var(outputs)));
  }
  /// Scales each of several tensors.
  template <class T>
  std::vector<Tensor<detail::Wide<T>>> scale(const std::vector<Tensor<T>>& outputs) const {
    std::vector<Tensor<detail::Wide<T>>> results;
    results.reserve(outputs.size());
    for (const Tensor<T>& output : outputs) results.push_back(scale(output));
    return results;
  }

  /// Divides the optimizer's gradients by the scale on every replica, and notes whether all are
  /// finite. Call it once, after the last `backward`, to clip or read the gradients before `step`.
  /// With a process group, every process must call it.
  void unscale_(Optimizer& optimizer);
  /// Unscales the gradients unless `unscale_` has, and takes the optimizer's step if all were
  /// finite. A skipped step leaves the weights, the state and the step count as they are. Call it
  /// once for each optimizer between two updates, in every process.
  void step(Optimizer& optimizer);

  /// Ends an iteration, after the steps of all optimizers. The scale falls if any of them had an
  /// overflow, and grows after `growth_interval` updates in a row without one.
  void update();
  /// Ends an iteration by setting the scale, to the same positive number in every process.
  void update(double new_scale);
  /// Does so with a copy of a tensor that has one element and needs no gradient. With a process
  /// group the next step waits for the device, to compare the processes' values.
  void update(const Tensor<float>& new_scale);

  /// Returns the scale, or 1 if the scaler is disabled. This waits for the device.
  double get_scale() const;
  /// Returns the number of updates since the scale last fell or was due to grow. This waits too.
  std::int64_t get_growth_tracker() const;
  /// Returns the factor by which the scale grows.
  double get_growth_factor() const;
  /// Sets that factor, to more than 1.
  void set_growth_factor(double new_factor);
  /// Returns the factor by which an overflow lowers the scale.
  double get_backoff_factor() const;
  /// Sets that factor, to a number between 0 and 1.
  void set_backoff_factor(double new_factor);
  /// Returns the number of updates without an overflow after which the scale grows.
  std::int64_t get_growth_interval() const;
  /// Sets that number, to 1 or more.
  void set_growth_interval(std::int64_t new_interval);
  /// Returns the option `enabled`.
  bool is_enabled() const;

 private:
  friend void detail::resume_scaler(optim::GradScaler& scaler,
                                    const optim::GradScalerOptions& saved,
                                    std::int64_t growth_tracker);

  detail::Var scaled(const detail::Var& outputs) const;

  std::unique_ptr<detail::ScalerCore> core_;
};

}  // namespace optim
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/grad_scaler-inl.hpp"
#endif
