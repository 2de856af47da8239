#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/nn/conv_options.hpp"
#include "lockstep/ops/pad.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void check_conv_layer(const char* layer, std::int64_t inputs, std::int64_t outputs,
                                      Pair kernel, const ConvGeometry& geometry) {
  check_layer_size(layer, "in_channels", inputs);
  check_layer_size(layer, "out_channels", outputs);
  check_at_least(layer, "kernel_size", kernel, 1);
  check_conv_geometry(layer, geometry);
  if (inputs % geometry.groups == 0 && outputs % geometry.groups == 0) return;
  fail<ShapeError>(layer, ": ", inputs, " input and ", outputs, " output channels cannot be split ",
                   "into ", geometry.groups, " groups; groups must divide both");
}

LOCKSTEP_INLINE void PaddingRule::check(const char* layer, const ConvGeometry& geometry) const {
  check_pad_mode(layer, mode, "zeros");
  if (!is_same || geometry.stride == Pair(1)) return;
  fail<ShapeError>(layer, ": no padding keeps the size with a stride above 1; give numbers in ",
                   "place of same");
}

LOCKSTEP_INLINE Var padded_convolution(int spatial, const Var& x, const Var& weight,
                                       const Var& bias, ConvGeometry geometry, PaddingRule rule,
                                       bool relu) {
  Pair after = geometry.padding;
  if (rule.is_same) {
    const Pair kernel(spatial == 2 ? weight.shape()[2] : 1, weight.shape().back());
    const Pair total(window_span(kernel.height, geometry.dilation.height) - 1,
                     window_span(kernel.width, geometry.dilation.width) - 1);
    geometry.padding = {total.height / 2, total.width / 2};
    after = {total.height - total.height / 2, total.width - total.width / 2};
  }
  if (rule.mode == "zeros" && after == geometry.padding) {
    return convolution(spatial, x, weight, bias, geometry, relu);
  }
  has_batch_dim(spatial == 1 ? "conv1d" : "conv2d", x, spatial);
  std::vector<std::int64_t> amounts{geometry.padding.width, after.width};
  if (spatial == 2) amounts.insert(amounts.end(), {geometry.padding.height, after.height});
  geometry.padding = 0;
  const Var padded = pad(x, amounts, rule.mode == "zeros" ? "constant" : rule.mode, 0);
  return convolution(spatial, padded, weight, bias, geometry, relu);
}

}  // namespace lockstep::detail
