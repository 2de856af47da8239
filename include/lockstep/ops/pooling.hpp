#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

/// A `stride` of zero means the kernel's size, as an omitted stride does in PyTorch.
inline PoolGeometry pool_geometry(Pair kernel, Pair stride, Pair padding, Pair dilation = 1) {
  return {kernel, stride == Pair() ? kernel : stride, padding, dilation};
}

/// A window in any number of dimensions. An empty `stride` means the kernel's size.
struct PoolWindow {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;
};

/// Returns the window with a size for each of the `spatial` dimensions.
PoolWindow checked_window(const char* operation, const PoolWindow& given, int spatial);
/// Checks that such a window fits an input with these spatial sizes, and returns the result's.
Shape pooled_sizes(const char* operation, const Shape& image, const PoolWindow& window,
                   bool ceil_mode);

Var max_pool2d(const Var& x, PoolGeometry geometry, bool ceil_mode);
Var avg_pool2d(const Var& x, const PoolGeometry& geometry, bool ceil_mode, bool count_include_pad,
               std::optional<std::int64_t> divisor);
Var adaptive_avg_pool2d(const Var& x, Pair size);
/// Returns the maxima of the same windows, as a step of a composite operation.
Var adaptive_maxima(const Var& x, Pair size);

}  // namespace detail

/// Returns the greatest element of each window of [N, C, H, W] or [C, H, W]. With no `stride`, the
/// windows lie side by side. `padding` is at most half of `kernel_size`, and counts as minus
/// infinity. The result's height is `(H + 2 * padding - dilation * (kernel_size - 1) - 1) / stride
/// + 1`, where the quotient is rounded down, or up with `ceil_mode`. No indices are returned.
/// Sharding rule: per sample.
template <Floating T>
Tensor<T> max_pool2d(const Tensor<T>& x, Pair kernel_size, Pair stride = {}, Pair padding = 0,
                     Pair dilation = 1, bool ceil_mode = false) {
  return detail::typed<T>(detail::max_pool2d(
      detail::var(x), detail::pool_geometry(kernel_size, stride, padding, dilation), ceil_mode));
}

/// Returns the mean of each window of [N, C, H, W] or [C, H, W]. With no `stride`, the windows lie
/// side by side. Sizes are as in `max_pool2d`. `count_include_pad` counts the padding's zeros in
/// the mean, and `divisor_override` replaces the count. Sharding rule: per sample.
template <Floating T>
Tensor<T> avg_pool2d(const Tensor<T>& x, Pair kernel_size, Pair stride = {}, Pair padding = 0,
                     bool ceil_mode = false, bool count_include_pad = true,
                     std::optional<std::int64_t> divisor_override = {}) {
  return detail::typed<T>(detail::avg_pool2d(detail::var(x),
                                             detail::pool_geometry(kernel_size, stride, padding),
                                             ceil_mode, count_include_pad, divisor_override));
}

/// Like `avg_pool2d`, with windows that are chosen so that the result has `output_size`.
/// Sharding rule: per sample.
template <Floating T>
Tensor<T> adaptive_avg_pool2d(const Tensor<T>& x, Pair output_size) {
  return detail::typed<T>(detail::adaptive_avg_pool2d(detail::var(x), output_size));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/pooling-inl.hpp"
#endif
