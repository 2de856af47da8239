#pragma once

#include <cstdint>

#include "lockstep/ops/layer_checks.hpp"

namespace lockstep {
namespace detail {

void check_conv_geometry(const char* operation, const ConvGeometry& geometry);

/// Over one or two `spatial` dimensions. A signal is an image of height 1.
Var convolution(int spatial, const Var& x, const Var& weight, const Var& bias,
                const ConvGeometry& geometry, bool relu = false);

inline ConvGeometry signal_geometry(std::int64_t stride, std::int64_t padding,
                                    std::int64_t dilation, std::int64_t groups) {
  return {{1, stride}, {0, padding}, {1, dilation}, groups};
}

Var conv_transpose2d(const Var& x, const Var& weight, const Var& bias, const ConvGeometry& geometry,
                     Pair output_padding);

}  // namespace detail

/// Cross-correlates [N, C, H, W] or [C, H, W] with a weight [K, C / groups, R, S]. The result's
/// memory is channels-last; an argument whose memory is not, is copied.
template <Floating T>
Tensor<T> conv2d(const Tensor<T>& x, const Tensor<T>& weight,
                 const detail::OptionalTensor<T>& bias = {}, Pair stride = 1, Pair padding = 0,
                 Pair dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  return detail::typed<T>(
      detail::convolution(2, var(x), var(weight), var(bias), {stride, padding, dilation, groups}));
}

/// Likewise for [N, C, L] or [C, L], with a weight [K, C / groups, S].
template <Floating T>
Tensor<T> conv1d(const Tensor<T>& x, const Tensor<T>& weight,
                 const detail::OptionalTensor<T>& bias = {}, std::int64_t stride = 1,
                 std::int64_t padding = 0, std::int64_t dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  return detail::typed<T>(
      detail::convolution(1, var(x), var(weight), var(bias),
                          detail::signal_geometry(stride, padding, dilation, groups)));
}

/// The adjoint of `conv2d`, with a weight [C, K / groups, R, S]. `output_padding` adds rows and
/// columns on one side, to choose among the sizes that `conv2d` maps to the input's.
template <Floating T>
Tensor<T> conv_transpose2d(const Tensor<T>& x, const Tensor<T>& weight,
                           const detail::OptionalTensor<T>& bias = {}, Pair stride = 1,
                           Pair padding = 0, Pair output_padding = 0, std::int64_t groups = 1,
                           Pair dilation = 1) {
  using detail::var;
  return detail::typed<T>(detail::conv_transpose2d(
      var(x), var(weight), var(bias), {stride, padding, dilation, groups}, output_padding));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/conv-inl.hpp"
#endif
