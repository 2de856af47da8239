#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/nn/conv_options.hpp"
#include "lockstep/ops/conv_checks.hpp"
#include "lockstep/ops/pad.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Shape check_conv_layer(const char* layer, int spatial, std::int64_t inputs,
                                       std::int64_t outputs, const Shape& kernel,
                                       const ConvGeometry& geometry) {
  check_layer_size(layer, "in_channels", inputs);
  check_layer_size(layer, "out_channels", outputs);
  const Shape sizes = per_dimension(layer, "kernel_size", kernel, spatial, 1);
  check_conv_geometry(layer, geometry);
  if (inputs % geometry.groups == 0 && outputs % geometry.groups == 0) return sizes;
  fail<ShapeError>(layer, ": ", inputs, " input and ", outputs, " output channels cannot be split ",
                   "into ", geometry.groups, " groups; groups must divide both");
}

LOCKSTEP_INLINE void PaddingRule::check(const char* layer, const ConvGeometry& geometry) const {
  check_pad_mode(layer, mode, "zeros");
  if (!is_same || (geometry.stride == Pair(1) && geometry.depth_stride == 1)) return;
  fail<ShapeError>(layer, ": no padding keeps the size with a stride above 1; give numbers in ",
                   "place of same");
}

LOCKSTEP_INLINE Var padded_convolution(int spatial, const Var& x, const Var& weight,
                                       const Var& bias, ConvGeometry geometry, PaddingRule rule,
                                       bool relu) {
  const char* name = conv_name(spatial);
  const ConvSides given(spatial, geometry);
  Shape before = given.padding;
  Shape after = before;
  for (int d = 0; rule.is_same && d < spatial; ++d) {
    const std::int64_t total = window_span(weight.shape()[d + 2], given.dilation[d]) - 1;
    before[d] = total / 2;
    after[d] = total - total / 2;
  }
  const bool is_plain = rule.mode == "zeros" && after == before;
  geometry = conv_geometry(name, spatial, given.stride, is_plain ? before : Shape(0),
                           given.dilation, geometry.groups);
  if (is_plain) return convolution(spatial, x, weight, bias, geometry, relu);
  has_batch_dim(name, x, spatial);
  std::vector<std::int64_t> amounts;
  for (int d = spatial - 1; d >= 0; --d) amounts.insert(amounts.end(), {before[d], after[d]});
  const Var padded = pad(x, amounts, rule.mode == "zeros" ? "constant" : rule.mode, 0);
  return convolution(spatial, padded, weight, bias, geometry, relu);
}

}  // namespace lockstep::detail
