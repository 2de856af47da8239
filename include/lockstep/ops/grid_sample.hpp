#pragma once

#include <string>

#include "lockstep/ops/operands.hpp"

// The two halves of a spatial transformer. A grid holds points as (x, y) or (x, y, z), where x runs
// along the width, and -1 and 1 are an image's edges.
namespace lockstep {

/// The options of `grid_sample`.
struct GridSampleOptions {
  std::string mode = "bilinear";       ///< Or "nearest", or for images "bicubic".
  std::string padding_mode = "zeros";  ///< What lies outside; or "border", or "reflection".
  bool align_corners = false;  ///< Whether -1 and 1 are the centres of the outermost pixels.
};

namespace detail {

Var affine_grid(const Var& theta, const Shape& size, bool align_corners);
Var grid_sample(const Var& x, const Var& grid, const GridSampleOptions& options);

}  // namespace detail

/// Applies the maps `theta` of [N, 2, 3] to the pixels of images of `size` [N, C, H, W], and gives
/// a grid of [N, H, W, 2]. For volumes, [N, 3, 4] and [N, C, D, H, W] give [N, D, H, W, 3].
/// `align_corners` must be as in the `grid_sample` that follows. Sharding rule: per sample.
template <class... T>
Tensor<T...> affine_grid(const Tensor<T...>& theta, const Shape& size, bool align_corners = false) {
  return detail::on_reals(&detail::affine_grid, theta, size, align_corners);
}

/// Reads images [N, C, H, W] at the points of `grid` [N, h, w, 2], and gives [N, C, h, w]. Volumes
/// [N, C, D, H, W] take [N, d, h, w, 3]. The grid of 16-bit images may be float, and should be. A
/// point is (x, y) or (x, y, z), where x runs along the width, and -1 and 1 are an image's edges.
/// The gradients repeat bit for bit. Sharding rule: per sample.
template <class... T, class U>
Tensor<T...> grid_sample(const Tensor<T...>& x, const Tensor<U>& grid,
                         const GridSampleOptions& options = {}) {
  detail::require_real<detail::Wide<T>..., detail::Wide<U>>();
  return detail::typed<T...>(detail::grid_sample(detail::var(x), detail::var(grid), options));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/grid_sample-inl.hpp"
#endif
