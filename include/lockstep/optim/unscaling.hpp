#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/skip_flags.hpp"
#include "lockstep/backend/tensor_table.hpp"
#include "lockstep/optim/clip.hpp"
#include "lockstep/optim/loss_scale.hpp"

// What a `GradScaler` does to gradients: it divides them by the scale, and makes the step's kernels
// return if one is not finite.
namespace lockstep::detail {

/// The parameter must be a leaf. All its copies have the same health.
inline GradientHealth& health_of(const Var& parameter) { return parameter.leaf()->sink().health(); }

/// Divides the gradients of `scaled`, which are some of `parameters`, by the scale. Returns one
/// double, which is 1 if a gradient of `parameters` is not finite, and otherwise 0. The gradients
/// are sums over all replicas, so every process finds the same.
inline Array unscale_gradients(const std::vector<Var>& parameters, const std::vector<Var>& scaled,
                               const LossScale& scale) {
  const Array square = squared_gradient_norm(parameters);
  const Device device = square.device();
  const Array inverse = scale.inverse_on(device);
  // The inverse takes part because nothing has checked a scale that the user gave on a GPU.
  const Array both = computed_number<math::Mul>(device, square, inverse);
  const Array overflow = computed_number<math::NotEqual>(
      device, computed_number<math::Sub>(device, both, both), Scalar(0));

  // All memory is taken first, so that running out of it changes no gradient.
  const std::vector<Array> gradients = summed_gradients(scaled);
  const std::vector<TensorTable> tables = tables_by_device(gradients);
  std::vector<Array> factors;
  factors.reserve(tables.size());
  for (const TensorTable& table : tables) {
    factors.push_back(DeviceNumber(inverse).on(table.device()));
  }
  for (const Array& gradient : gradients) gradient.storage->begin_write();
  for (std::size_t i = 0; i < tables.size(); ++i) {
    factors[i].queue().scale(tables[i].list(), factors[i]);
  }
  for (const Var& parameter : scaled) health_of(parameter).unscaling = Unscaling::done;
  return overflow;
}

/// While this lives, the parameters' skip flags are also set if `overflow` is. They must not stay
/// so, since a user may clear the gradients in place, which leaves their flags.
class OverflowSkipFlags {
 public:
  OverflowSkipFlags() = default;
  OverflowSkipFlags(const OverflowSkipFlags&) = delete;
  OverflowSkipFlags& operator=(const OverflowSkipFlags&) = delete;
  ~OverflowSkipFlags() {
    for (auto& [parameter, flags] : before_) health_of(parameter).skip_flag = std::move(flags);
  }

  void attach(const std::vector<Var>& parameters, const Array& overflow) {
    const Array flag = converted(overflow, overflow.strides, DType::float32);
    SkipFlags combiner;
    std::map<std::vector<Device>, SkipFlagList> by_devices;
    for (const Var& parameter : parameters) {
      std::vector<Device> devices;
      for (const Var& copy : copies_of(parameter)) devices.push_back(copy.device());
      SkipFlagList& flags = by_devices[devices];
      if (flags == nullptr) {
        auto each = std::make_shared<std::vector<Array>>();
        for (const Device device : devices) {
          each->push_back(device == flag.device() ? flag : transferred(flag, device));
        }
        flags = std::move(each);
      }
      before_.emplace_back(parameter, health_of(parameter).skip_flag);
      combiner.attach(health_of(parameter), flags);
    }
  }

 private:
  std::vector<std::pair<Var, SkipFlagList>> before_;
};

}  // namespace lockstep::detail
