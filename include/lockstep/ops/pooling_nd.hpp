#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/ops/operands.hpp"
#include "lockstep/ops/pooling.hpp"

// Pooling over a length or a volume, and adaptive max pooling. A signal is [N, C, L] or [C, L], and
// a volume [N, C, D, H, W] or [C, D, H, W]. A size is one number, or one for each spatial
// dimension.
namespace lockstep {
namespace detail {

Var max_pool(const Var& x, int spatial, const PoolWindow& window, bool ceil_mode);
Var avg_pool(const Var& x, int spatial, const PoolWindow& window, bool ceil_mode,
             bool count_include_pad, std::optional<std::int64_t> divisor);
Var adaptive_avg_pool(const Var& x, int spatial, const Shape& output_size);
Var adaptive_max_pool(const Var& x, int spatial, const Shape& output_size);

}  // namespace detail

/// Like `max_pool2d`, for [N, C, L] or [C, L]. Sharding rule: per sample.
template <class... T>
Tensor<T...> max_pool1d(const Tensor<T...>& x, const Shape& kernel_size, const Shape& stride = {},
                        const Shape& padding = 0, const Shape& dilation = 1,
                        bool ceil_mode = false) {
  return detail::on_reals(&detail::max_pool, x, 1,
                          detail::PoolWindow{kernel_size, stride, padding, dilation}, ceil_mode);
}

/// Like `max_pool2d`, for [N, C, D, H, W] or [C, D, H, W]. A size is one number, or three.
/// Sharding rule: per sample.
template <class... T>
Tensor<T...> max_pool3d(const Tensor<T...>& x, const Shape& kernel_size, const Shape& stride = {},
                        const Shape& padding = 0, const Shape& dilation = 1,
                        bool ceil_mode = false) {
  return detail::on_reals(&detail::max_pool, x, 3,
                          detail::PoolWindow{kernel_size, stride, padding, dilation}, ceil_mode);
}

/// Like `avg_pool2d`, for [N, C, L] or [C, L]. Sharding rule: per sample.
template <class... T>
Tensor<T...> avg_pool1d(const Tensor<T...>& x, const Shape& kernel_size, const Shape& stride = {},
                        const Shape& padding = 0, bool ceil_mode = false,
                        bool count_include_pad = true) {
  return detail::on_reals(&detail::avg_pool, x, 1,
                          detail::PoolWindow{kernel_size, stride, padding, 1}, ceil_mode,
                          count_include_pad, std::nullopt);
}

/// Like `avg_pool2d`, for [N, C, D, H, W] or [C, D, H, W]. A size is one number, or three.
/// Sharding rule: per sample.
template <class... T>
Tensor<T...> avg_pool3d(const Tensor<T...>& x, const Shape& kernel_size, const Shape& stride = {},
                        const Shape& padding = 0, bool ceil_mode = false,
                        bool count_include_pad = true,
                        std::optional<std::int64_t> divisor_override = {}) {
  return detail::on_reals(&detail::avg_pool, x, 3,
                          detail::PoolWindow{kernel_size, stride, padding, 1}, ceil_mode,
                          count_include_pad, divisor_override);
}

/// Like `adaptive_avg_pool2d`, for [N, C, L] or [C, L]. Sharding rule: per sample.
template <class... T>
Tensor<T...> adaptive_avg_pool1d(const Tensor<T...>& x, const Shape& output_size) {
  return detail::on_reals(&detail::adaptive_avg_pool, x, 1, output_size);
}

/// Like `adaptive_avg_pool2d`, for [N, C, D, H, W] or [C, D, H, W]. `output_size` is one number, or
/// three. Sharding rule: per sample.
template <class... T>
Tensor<T...> adaptive_avg_pool3d(const Tensor<T...>& x, const Shape& output_size) {
  return detail::on_reals(&detail::adaptive_avg_pool, x, 3, output_size);
}

/// Returns the greatest element of each of the windows that `adaptive_avg_pool1d` averages.
/// Sharding rule: per sample.
template <class... T>
Tensor<T...> adaptive_max_pool1d(const Tensor<T...>& x, const Shape& output_size) {
  return detail::on_reals(&detail::adaptive_max_pool, x, 1, output_size);
}

/// Like `adaptive_max_pool1d`, for [N, C, H, W] or [C, H, W]. `output_size` is one number, or two.
/// Sharding rule: per sample.
template <class... T>
Tensor<T...> adaptive_max_pool2d(const Tensor<T...>& x, const Shape& output_size) {
  return detail::on_reals(&detail::adaptive_max_pool, x, 2, output_size);
}

/// Like `adaptive_max_pool1d`, for [N, C, D, H, W] or [C, D, H, W]. `output_size` is one number, or
/// three. Sharding rule: per sample.
template <class... T>
Tensor<T...> adaptive_max_pool3d(const Tensor<T...>& x, const Shape& output_size) {
  return detail::on_reals(&detail::adaptive_max_pool, x, 3, output_size);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/pooling_nd-inl.hpp"
#endif
