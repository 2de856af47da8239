#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/pixel_shuffle.hpp"
#include "lockstep/ops/spatial.hpp"

namespace lockstep::detail {

/// Checks what both directions need, and returns the channels, height and width of `x`.
inline Shape shuffled_sizes(const char* operation, const Var& x, const char* name,
                            std::int64_t factor) {
  check_at_least(operation, name, factor, 1);
  if (x.dims() >= 3) return last_sizes(x.shape(), 3);
  fail<ShapeError>(operation, ": the input has shape ", x.shape(),
                   "; give [..., channels, height, width]");
}

/// Moves the pixels between channels and space. `coarse` is [C, H, W] of the result of
/// `pixel_unshuffle`, with the channels of its input.
inline Var shuffled(const char* operation, const Var& x, const Shape& coarse, std::int64_t r,
                    bool enlarges) {
  const int lead = x.dims() - 3;
  const std::int64_t n = x.shape().product(0, lead);
  const std::int64_t c = coarse[0];
  const std::int64_t h = coarse[1];
  const std::int64_t w = coarse[2];
  checked_numel(operation, {n, c, r, r, h, w});
  Shape shape = x.shape();
  shape[lead] = enlarges ? c : c * r * r;
  shape[lead + 1] = enlarges ? h * r : h;
  shape[lead + 2] = enlarges ? w * r : w;

  const Sharding sharding = layer_sharding(operation, x, lead, true);
  const Composite steps(operation);
  const auto moved = [&](const Var& in, const Shape& split, const Shape& order, const Shape& out) {
    return reshaped(operation, permuted(operation, reshaped(operation, in, split), order), out);
  };
  Var y;
  if (lead == 1 && !is_row_major(x.array()) &&
      has_strides(x.array(), channels_last_strides(x.shape()))) {
    // A reshape's copy is row-major, so this works on NHWC shapes to keep the layout.
    const Var nhwc = permuted(operation, x, {0, 2, 3, 1});
    const Shape out{n, shape[2], shape[3], shape[1]};
    y = permuted(operation,
                 enlarges ? moved(nhwc, {n, h, w, c, r, r}, {0, 1, 4, 2, 5, 3}, out)
                          : moved(nhwc, {n, h, r, w, r, c}, {0, 1, 3, 5, 2, 4}, out),
                 {0, 3, 1, 2});
  } else {
    y = enlarges ? moved(x, {n, c, r, r, h, w}, {0, 1, 4, 2, 5, 3}, shape)
                 : moved(x, {n, c, h, r, w, r}, {0, 1, 3, 5, 2, 4}, shape);
  }
  if (y.array().storage == x.array().storage) y = clone(y);
  return as_new_tensor(std::move(y), sharding);
}

LOCKSTEP_INLINE Var pixel_shuffle(const Var& x, std::int64_t factor) {
  constexpr const char* name = "pixel_shuffle";
  const Shape in = shuffled_sizes(name, x, "upscale_factor", factor);
  if (in[0] % (factor * factor) != 0) {
    fail<ShapeError>(name, ": the input, of shape ", x.shape(), ", has ", in[0], " channels; an ",
                     "upscale_factor of ", factor, " needs a multiple of ", factor * factor);
  }
  return shuffled(name, x, {in[0] / (factor * factor), in[1], in[2]}, factor, true);
}

LOCKSTEP_INLINE Var pixel_unshuffle(const Var& x, std::int64_t factor) {
  constexpr const char* name = "pixel_unshuffle";
  const Shape in = shuffled_sizes(name, x, "downscale_factor", factor);
  if (in[1] % factor != 0 || in[2] % factor != 0) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), "; pad or crop its height and ",
                     "width to multiples of the downscale_factor, ", factor);
  }
  return shuffled(name, x, {in[0], in[1] / factor, in[2] / factor}, factor, false);
}

}  // namespace lockstep::detail
