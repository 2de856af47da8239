#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/sample_norms.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

/// `weight` and `bias` broadcast to `x`, or are undefined.
inline Var standardised(const Var& x, const Shape& dims, const Var& weight, const Var& bias,
                        double eps) {
  if (!(eps >= 0)) fail(public_name("norm"), ": eps is ", eps, "; give 0 or more");
  const Var values = widened(x);
  const Var centred = sub(values, mean(values, dims, true));
  Var result = div(centred, sqrt(add(mean(square(centred), dims, true), eps)));
  if (weight.defined()) result = mul(result, cast(weight, values.dtype()));
  if (bias.defined()) result = add(result, cast(bias, values.dtype()));
  return cast(result, x.dtype());
}

LOCKSTEP_INLINE Var layer_norm(const Var& x, const Shape& tail, const Var& weight, const Var& bias,
                               double eps) {
  constexpr const char* name = "layer_norm";
  check_same_device(name, {{"input", x}, {"weight", weight}, {"bias", bias}});
  const int lead = x.dims() - tail.dims();
  bool fits = lead >= 0 && !tail.empty();
  Shape dims;
  for (int d = lead; fits && d < x.dims(); ++d) {
    fits = x.shape()[d] == tail[d - lead];
    dims.push_back(d);
  }
  if (!fits) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), " but normalized_shape is ", tail,
                     "; that must be one or more of the input's last sizes");
  }
  for (const Argument& argument : {Argument{"weight", weight}, Argument{"bias", bias}}) {
    if (!argument.value.defined() || argument.value.shape() == tail) continue;
    fail<ShapeError>(name, ": ", argument.name, " has shape ", argument.value.shape(),
                     "; it must be normalized_shape, ", tail);
  }
  const Sharding sharding = layer_sharding(name, x, lead, false, {weight, bias});
  const Composite steps(name);
  return with_sharding(standardised(x, dims, weight, bias, eps), sharding);
}

LOCKSTEP_INLINE void check_groups(const char* operation, std::int64_t groups,
                                  std::int64_t channels) {
  if (groups > 0 && channels % groups == 0) return;
  fail<ShapeError>(operation, ": ", channels, " channels cannot be split into ", groups,
                   " groups; the number of groups must divide that of the channels");
}

LOCKSTEP_INLINE Var group_norm(const Var& x, std::int64_t groups, const Var& weight,
                               const Var& bias, double eps) {
  constexpr const char* name = "group_norm";
  check_same_device(name, {{"input", x}, {"weight", weight}, {"bias", bias}});
  const Shape& shape = x.shape();
  if (x.dims() < 2) {
    fail<ShapeError>(name, ": the input has shape ", shape, "; give [batch, channels, ...]");
  }
  check_groups(name, groups, shape[1]);
  check_one_per_channel(name, "weight", weight, shape[1]);
  check_one_per_channel(name, "bias", bias, shape[1]);
  const Sharding sharding = layer_sharding(name, x, 1, false, {weight, bias});

  // Both reshapes are views of channels-last memory too, which therefore keeps its layout.
  const Composite steps(name);
  const std::int64_t width = shape[1] / groups;
  const auto by_group = [&](const Var& values) {
    return values.defined() ? reshape(values, {groups, width, 1}) : values;
  };
  const Var grouped = reshape(x, {shape[0], groups, width, shape.product(2, x.dims())});
  Var result = reshape(standardised(grouped, {2, 3}, by_group(weight), by_group(bias), eps), shape);
  result->is_view = false;
  return with_sharding(std::move(result), sharding);
}

}  // namespace lockstep::detail
