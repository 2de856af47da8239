#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "lockstep/nn/init.hpp"
#include "lockstep/tensor/parameter.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Fans fans_of(const char* operation, const Shape& shape) {
  if (shape.dims() < 2) {
    fail<ShapeError>(operation, ": a tensor of shape ", shape, " has no fan-in or fan-out; it ",
                     "needs two dimensions or more, so use uniform_ or zeros_ for a bias");
  }
  const std::int64_t kernel_elements = shape.product(2, shape.dims());
  return {static_cast<double>(shape[1] * kernel_elements),
          static_cast<double>(shape[0] * kernel_elements)};
}

LOCKSTEP_INLINE double chosen_fan(const char* operation, const Shape& shape,
                                  std::string_view mode) {
  if (mode == "fan_in") return fans_of(operation, shape).in;
  if (mode == "fan_out") return fans_of(operation, shape).out;
  fail(operation, ": there is no mode '", mode, "'; use fan_in or fan_out");
}

/// Moves the generator past one draw, and returns the value that stands for the draw's numbers.
inline double skipped_draw() {
  take_draw();
  return std::numeric_limits<double>::quiet_NaN();
}

LOCKSTEP_INLINE Var initial_values(const char* operation, const Draw& draw, const Shape& shape,
                                   DType dtype) {
  if (!skips_init()) return random(operation, draw, shape, dtype, default_device(), {});
  checked_numel(operation, shape);
  return Var(full_array(shape, skipped_draw(), dtype, default_device()));
}

LOCKSTEP_INLINE void draw_into(const char* operation, const Var& target, const Draw& draw) {
  const NoGrad no_grad;
  if (skips_init()) return fill_in_place(operation, target, skipped_draw());
  copy_in_place(operation, target, random_like(operation, draw, target));
}

LOCKSTEP_INLINE Var uniform_state(const Shape& shape, DType dtype, std::int64_t fan,
                                  bool is_channels_last) {
  const double bound = fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0;
  const Draw draw{Distribution::uniform, -bound, 2 * bound};
  const Array values = initial_values("uniform_", draw, shape, dtype).array();
  return new_state(is_channels_last ? as_channels_last(values) : values, Role::parameter);
}

}  // namespace lockstep::detail
