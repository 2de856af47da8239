#pragma once

#include <cstdint>

#include "lockstep/ops/pool_shapes.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_ENTRY Var read_winners(const Var& x, const Var& winners, const PoolGeometry& geometry);

/// Zeros of `shape`, plus each of `values` at its window's winner: the adjoint of `read_winners`.
LOCKSTEP_ENTRY Var write_winners(const Var& values, const Var& winners, const Shape& shape,
                                 const PoolGeometry& geometry) {
  const Array out = empty_channels_last(shape, values);
  out.queue().max_pool_backward(out, as_channels_last(values.array()), winners.array(), geometry);
  Var result(out);
  record("max_pool2d", result, {values}, {winners}, [geometry](BackwardContext& b) {
    b.set(0, read_winners(b.grad(), b.saved(0), geometry));
  });
  return result;
}

inline void record_winners(const Var& result, const Var& x, const Var& winners,
                           const PoolGeometry& geometry) {
  record("max_pool2d", result, {x}, {winners}, [geometry, shape = x.shape()](BackwardContext& b) {
    b.set(0, write_winners(b.grad(), b.saved(0), shape, geometry));
  });
}

LOCKSTEP_ENTRY Var read_winners(const Var& x, const Var& winners, const PoolGeometry& geometry) {
  const Array out = empty_channels_last(winners.shape(), x);
  out.queue().max_pool_select(out, as_channels_last(x.array()), winners.array(), geometry);
  Var result(out);
  record_winners(result, x, winners, geometry);
  return result;
}

LOCKSTEP_ENTRY Var max_pool2d(const Var& x, PoolGeometry geometry, bool ceil_mode) {
  constexpr const char* name = "max_pool2d";
  return on_planes(name, x, false, [&](const Var& images) {
    const Array out =
        empty_channels_last(pooled_shape(name, images.shape(), geometry, ceil_mode), x);
    const bool is_small = geometry.kernel.height * geometry.kernel.width <= 256;
    const Var winners(empty_array_like(out, is_small ? DType::uint8 : DType::int64));
    out.queue().max_pool(out, winners.array(), as_channels_last(images.array()), geometry);
    Var result(out);
    record_winners(result, images, winners, geometry);
    return result;
  });
}

}  // namespace detail

/// The greatest element of each window of [N, C, H, W] or [C, H, W]. With no `stride`, the windows
/// lie side by side.
template <Floating T>
Tensor<T> max_pool2d(const Tensor<T>& x, Pair kernel_size, Pair stride = {}, Pair padding = 0,
                     Pair dilation = 1, bool ceil_mode = false) {
  return detail::typed<T>(detail::max_pool2d(
      detail::var(x), detail::pool_geometry(kernel_size, stride, padding, dilation), ceil_mode));
}

}  // namespace lockstep
