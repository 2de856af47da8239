#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

namespace lockstep {
namespace detail {

Var pixel_shuffle(const Var& x, std::int64_t factor);
Var pixel_unshuffle(const Var& x, std::int64_t factor);

}  // namespace detail

/// Rearranges [..., C * r * r, H, W] into [..., C, H * r, W * r], where r is `upscale_factor`. The
/// result is channels-last if `x` is. Sharding rule: per sample.
template <class... T>
Tensor<T...> pixel_shuffle(const Tensor<T...>& x, std::int64_t upscale_factor) {
  return detail::typed<T...>(detail::pixel_shuffle(detail::var(x), upscale_factor));
}

/// Undoes `pixel_shuffle`: [..., C, H * r, W * r] becomes [..., C * r * r, H, W]. Sharding rule:
/// per sample.
template <class... T>
Tensor<T...> pixel_unshuffle(const Tensor<T...>& x, std::int64_t downscale_factor) {
  return detail::typed<T...>(detail::pixel_unshuffle(detail::var(x), downscale_factor));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/pixel_shuffle-inl.hpp"
#endif
