#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/ops/layer_checks.hpp"

namespace lockstep {
namespace detail {

/// Each size is one number, or one for each of the `spatial` dimensions.
ConvGeometry conv_geometry(const char* operation, int spatial, const Shape& stride,
                           const Shape& padding, const Shape& dilation, std::int64_t groups);

/// Convolves over one to three `spatial` dimensions, and applies a ReLU too if `relu` is set.
Var convolution(int spatial, const Var& x, const Var& weight, const Var& bias,
                const ConvGeometry& geometry, bool relu = false);

/// Returns the geometry of a 1-d convolution, which runs as a 2-d one over images of height 1.
inline ConvGeometry signal_geometry(std::int64_t stride, std::int64_t padding,
                                    std::int64_t dilation, std::int64_t groups) {
  return {{1, stride}, {0, padding}, {1, dilation}, groups};
}

Var conv_transpose(int spatial, const Var& x, const Var& weight, const Var& bias,
                   const ConvGeometry& geometry, const Shape& output_padding);

}  // namespace detail

/// Cross-correlates [N, C, H, W] or [C, H, W] with a weight [K, C / groups, R, S]. The result's
/// memory is channels-last. An argument with another layout is copied.
///
/// `bias` is [K], `padding` adds zeros on both sides, and `groups` must divide C and K. The result
/// is [N, K, h, w], where `h = (H + 2 * padding - dilation * (R - 1) - 1) / stride + 1`, and `w`
/// likewise. Sharding rule: per sample. A batch that is folded into the channels, with groups and
/// filters for each sample, stays exact too.
template <Floating T>
Tensor<T> conv2d(const Tensor<T>& x, const Tensor<T>& weight,
                 const detail::OptionalTensor<T>& bias = {}, Pair stride = 1, Pair padding = 0,
                 Pair dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  return detail::typed<T>(
      detail::convolution(2, var(x), var(weight), var(bias), {stride, padding, dilation, groups}));
}

/// Like `conv2d`, for [N, C, L] or [C, L] with a weight [K, C / groups, S]. Sharding rule: per
/// sample.
template <Floating T>
Tensor<T> conv1d(const Tensor<T>& x, const Tensor<T>& weight,
                 const detail::OptionalTensor<T>& bias = {}, std::int64_t stride = 1,
                 std::int64_t padding = 0, std::int64_t dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  return detail::typed<T>(
      detail::convolution(1, var(x), var(weight), var(bias),
                          detail::signal_geometry(stride, padding, dilation, groups)));
}

/// Like `conv2d`, for [N, C, D, H, W] or [C, D, H, W] with a weight [K, C / groups, Q, R, S]. A
/// size is one number, or {depth, height, width}. Sharding rule: per sample.
template <class... T>
Tensor<T...> conv3d(const Tensor<T...>& x, const Tensor<T...>& weight,
                    const std::type_identity_t<Tensor<T...>>& bias = {}, const Shape& stride = 1,
                    const Shape& padding = 0, const Shape& dilation = 1, std::int64_t groups = 1) {
  using detail::var;
  detail::require_real<T...>();
  return detail::typed<T...>(
      detail::convolution(3, var(x), var(weight), var(bias),
                          detail::conv_geometry("conv3d", 3, stride, padding, dilation, groups)));
}

/// Applies the adjoint of `conv2d`, with a weight [C, K / groups, R, S]. `conv2d` maps several
/// sizes to the size of `x`, and `output_padding` chooses among them by adding rows and columns on
/// one side. It must be below the stride or the dilation. `x` is [N, C, H, W] or [C, H, W], and the
/// result has K channels and the height `(H - 1) * stride - 2 * padding + dilation * (R - 1) +
/// output_padding + 1`. Sharding rule: per sample.
template <Floating T>
Tensor<T> conv_transpose2d(const Tensor<T>& x, const Tensor<T>& weight,
                           const detail::OptionalTensor<T>& bias = {}, Pair stride = 1,
                           Pair padding = 0, Pair output_padding = 0, std::int64_t groups = 1,
                           Pair dilation = 1) {
  using detail::var;
  return detail::typed<T>(detail::conv_transpose(2, var(x), var(weight), var(bias),
                                                 {stride, padding, dilation, groups},
                                                 {output_padding.height, output_padding.width}));
}

/// Like `conv_transpose2d`, for [N, C, L] or [C, L] with a weight [C, K / groups, S].
/// Sharding rule: per sample.
template <class... T>
Tensor<T...> conv_transpose1d(const Tensor<T...>& x, const Tensor<T...>& weight,
                              const std::type_identity_t<Tensor<T...>>& bias = {},
                              const Shape& stride = 1, const Shape& padding = 0,
                              const Shape& output_padding = 0, std::int64_t groups = 1,
                              const Shape& dilation = 1) {
  using detail::var;
  detail::require_real<T...>();
  return detail::typed<T...>(detail::conv_transpose(
      1, var(x), var(weight), var(bias),
      detail::conv_geometry("conv_transpose1d", 1, stride, padding, dilation, groups),
      output_padding));
}

/// Like `conv_transpose2d`, for [N, C, D, H, W] or [C, D, H, W] with a weight
/// [C, K / groups, Q, R, S]. A size is one number, or {depth, height, width}. Sharding rule: per
/// sample.
template <class... T>
Tensor<T...> conv_transpose3d(const Tensor<T...>& x, const Tensor<T...>& weight,
                              const std::type_identity_t<Tensor<T...>>& bias = {},
                              const Shape& stride = 1, const Shape& padding = 0,
                              const Shape& output_padding = 0, std::int64_t groups = 1,
                              const Shape& dilation = 1) {
  using detail::var;
  detail::require_real<T...>();
  return detail::typed<T...>(detail::conv_transpose(
      3, var(x), var(weight), var(bias),
      detail::conv_geometry("conv_transpose3d", 3, stride, padding, dilation, groups),
      output_padding));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/conv-inl.hpp"
#endif
