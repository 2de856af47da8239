#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "lockstep/ops/fused_sample_norm.hpp"
#include "lockstep/ops/sample_norms.hpp"

namespace lockstep::detail {

/// A layer norm, or an RMS norm if it does not centre.
inline Var norm_over_tail(const char* name, const Var& x, const Shape& tail, const Var& weight,
                          const Var& bias, bool centres, double eps) {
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

  // The kernels take the samples in any order, as long as each one is row-major.
  Shape strides = dense_strides_like(x.array());
  const Shape row_major = row_major_strides(x.shape());
  for (int d = lead; d < x.dims(); ++d) {
    if (x.shape()[d] > 1 && strides[d] != row_major[d]) strides = row_major;
  }
  const SampleNormCall call{{x.shape(), dims, tail, tail, centres, eps},
                            {x.shape().product(0, lead), 1, tail.numel()},
                            strides};
  return call.run(name, x, weight, bias, sharding);
}

LOCKSTEP_INLINE Var layer_norm(const Var& x, const Shape& tail, const Var& weight, const Var& bias,
                               double eps) {
  return norm_over_tail("layer_norm", x, tail, weight, bias, true, eps);
}

LOCKSTEP_INLINE Var rms_norm(const Var& x, const Shape& tail, const Var& weight,
                             std::optional<double> eps) {
  const double epsilon = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  return norm_over_tail("rms_norm", x, tail, weight, Var(), false, eps.value_or(epsilon));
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

  const std::int64_t width = shape[1] / groups;
  const std::int64_t positions = shape.product(2, x.dims());
  const View dense{nullptr, x.dtype(), shape, dense_strides_like(x.array())};
  const Shape last = channels_last_strides(shape);
  const bool is_channels_last = has_strides(dense, last) && !is_row_major(dense);
  const SampleNormCall call{
      {{shape[0], groups, width, positions}, {2, 3}, shape[1], {groups, width, 1}, true, eps},
      {shape[0], groups, width, positions, is_channels_last},
      is_channels_last ? last : row_major_strides(shape)};
  return call.run(name, x, weight, bias, sharding);
}

}  // namespace lockstep::detail
