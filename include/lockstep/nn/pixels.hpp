#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/module.hpp"
#include "lockstep/ops/pad.hpp"
#include "lockstep/ops/pixel_shuffle.hpp"

// Layers that rearrange or repeat pixels. They are aliases of class templates, for the reason that
// pooling_nd.hpp gives.
namespace lockstep {
namespace detail {

template <class Deferred = void>
struct PixelShuffle {
  explicit PixelShuffle(std::int64_t factor) : upscale_factor(factor) {}

  std::int64_t upscale_factor;  ///< The factor on the height and the width.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return typed<T>(pixel_shuffle(var(x), upscale_factor));
  }
  std::string extra_repr() const { return concat("upscale_factor=", upscale_factor); }
};

template <class Deferred = void>
struct PixelUnshuffle {
  explicit PixelUnshuffle(std::int64_t factor) : downscale_factor(factor) {}

  std::int64_t downscale_factor;  ///< The divisor of the height and the width.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return typed<T>(pixel_unshuffle(var(x), downscale_factor));
  }
  std::string extra_repr() const { return concat("downscale_factor=", downscale_factor); }
};

template <class Deferred = void>
struct ReflectionPad2d {
  explicit ReflectionPad2d(const Shape& amounts) : padding(amounts) {}

  Shape padding;  ///< One amount, or {left, right, top, bottom}.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return typed<T>(pad2d("ReflectionPad2d", var(x), padding, "reflect"));
  }
  std::string extra_repr() const { return concat(padding); }
};

template <class Deferred = void>
struct ReplicationPad2d {
  explicit ReplicationPad2d(const Shape& amounts) : padding(amounts) {}

  Shape padding;  ///< One amount, or {left, right, top, bottom}.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return typed<T>(pad2d("ReplicationPad2d", var(x), padding, "replicate"));
  }
  std::string extra_repr() const { return concat(padding); }
};

}  // namespace detail

namespace nn {

/// Applies `pixel_shuffle`.
using PixelShuffle = detail::PixelShuffle<>;
/// Applies `pixel_unshuffle`.
using PixelUnshuffle = detail::PixelUnshuffle<>;

/// Pads [N, C, H, W] or [C, H, W] with its mirror image about the edge, as `pad` does with
/// "reflect".
using ReflectionPad2d = detail::ReflectionPad2d<>;
/// Like `ReflectionPad2d`, but it repeats the edge.
using ReplicationPad2d = detail::ReplicationPad2d<>;

}  // namespace nn
}  // namespace lockstep
