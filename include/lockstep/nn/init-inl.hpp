#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>
#include <utility>

#include "lockstep/nn/init.hpp"
#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/reshape.hpp"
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

/// Inverts `erf` by Winitzki's approximation, which is within 0.2%, and then by Newton's method.
/// Values of 1 or -1 count as their neighbours, so the result is finite.
inline Var inverse_of_erf(const Var& values) {
  const bool is_double = values.dtype() == DType::float64;
  const double limit = 1 - (is_double ? 0x1p-53 : 0x1p-24);
  const Var x = clamp(values, -limit, limit);
  constexpr double fitted = 0.147;
  const Var w = log(sub(1, square(x)));
  const Var t = add(mul(w, 0.5), 2 / (std::numbers::pi * fitted));
  Var z = mul(sign(x), sqrt(sub(sqrt(sub(square(t), mul(w, 1 / fitted))), t)));
  for (int step = 0; step < (is_double ? 3 : 1); ++step) {
    z = sub(z, mul(mul(sub(erf(z), x), exp(square(z))), 0.5 / std::numbers::inv_sqrtpi));
  }
  return z;
}

LOCKSTEP_INLINE void draw_truncated_normal(const Var& target, double mean, double deviation,
                                           double low, double high) {
  const char* name = "trunc_normal_";
  // Further out, double cannot tell the values of erf apart.
  if (!(deviation > 0 && low <= high && low - mean <= 6 * deviation &&
        mean - high <= 6 * deviation)) {
    fail(name, ": the mean is ", mean, ", the deviation ", deviation, " and the bounds ", low,
         " and ", high,
         "; give a positive deviation, and bounds in order that come within 6 deviations of the "
         "mean");
  }
  if (skips_init()) return draw_into(name, target, {});
  const NoGrad no_grad;
  const double unit = deviation * std::numbers::sqrt2;
  const double first = std::erf((low - mean) / unit);
  const double width = std::erf((high - mean) / unit) - first;
  // A narrow range of erf may lie close to 1, where float has few values.
  const DType dtype = width > 0.5 ? wide(target.dtype()) : DType::float64;
  const Var uniform = random(name, {Distribution::uniform, first, width}, target.shape(), dtype,
                             target.device(), sharding_of_draw(name, target));
  const auto values = [&] {
    const Composite composite(name);
    return clamp(add(mul(inverse_of_erf(uniform), unit), mean), low, high);
  };
  copy_in_place(name, target, with_sharding(values(), uniform.sharding()));
}

/// Runs the Gram-Schmidt process on a matrix's rows, in place. It works by halves, so that nearly
/// all of its arithmetic is in large matrix products.
inline void orthonormalise(const Array& rows) {
  const std::int64_t count = rows.shape[0];
  if (count == 1) {
    const Var row(rows);
    return copy_array(rows, div(row, sqrt(sum(square(row)))).array());
  }
  const Var basis(narrowed(rows, 0, 0, count / 2));
  const Var rest(narrowed(rows, 0, count / 2, count - count / 2));
  orthonormalise(basis.array());
  const Var projections = matmul(matmul(rest, transpose(basis, 0, 1)), basis);
  map_into<math::Sub>(rest.array(), rest.array(), projections.array());
  orthonormalise(rest.array());
}

LOCKSTEP_INLINE void draw_orthogonal(const Var& target, double gain) {
  const char* name = "orthogonal_";
  const Shape& shape = target.shape();
  if (shape.dims() < 2) {
    fail<ShapeError>(name, ": a tensor of shape ", shape, " is no matrix; it needs two dimensions ",
                     "or more, so use uniform_ or zeros_ for a bias");
  }
  if (kept_sharding(target).is_from_rows()) {
    fail(name, ": the tensor, of shape ", shape, ", is ", describe_sharding(target.sharding()),
         "; fill one that has the whole batch's size, and take own_rows(t)");
  }
  if (skips_init() || target.numel() == 0) return draw_into(name, target, {});
  const NoGrad no_grad;
  const std::int64_t rows = shape[0];
  const std::int64_t columns = target.numel() / rows;
  const Var normal = random(name, unit_normal, {std::min(rows, columns), std::max(rows, columns)},
                            wide(target.dtype()), target.device(), sharding_of_draw(name, target));
  const auto values = [&] {
    const Composite composite(name);
    const Var matrix = cast(normal, DType::float64);
    // One pass loses a few of double's digits, and a second one restores them.
    orthonormalise(matrix.array());
    if (target.dtype() == DType::float64) orthonormalise(matrix.array());
    return mul(reshaped(name, rows <= columns ? matrix : transpose(matrix, 0, 1), shape), gain);
  };
  copy_in_place(name, target, with_sharding(values(), normal.sharding()));
}

LOCKSTEP_INLINE Var uniform_state(const Shape& shape, DType dtype, std::int64_t fan,
                                  bool is_channels_last) {
  const double bound = fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0;
  const Draw draw{Distribution::uniform, -bound, 2 * bound};
  const Array values = initial_values("uniform_", draw, shape, dtype).array();
  return new_state(is_channels_last ? as_channels_last(values) : values, Role::parameter);
}

}  // namespace lockstep::detail
