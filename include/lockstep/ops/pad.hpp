#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/ops/layer_checks.hpp"

namespace lockstep {
namespace detail {

/// Adds zeros to images: `before` above and to the left, `after` below and to the right.
Var padded_images(const Var& x, Pair before, Pair after);

/// Returns the slices of `x` at `positions` along `dim`, as a step of a composite operation.
Var resampled(const Var& x, int dim, const std::vector<std::int64_t>& positions);

/// Throws for an unknown padding mode. `plain` is the caller's name for padding with a constant.
void check_pad_mode(const char* operation, std::string_view mode, std::string_view plain);

Var pad(const Var& x, const std::vector<std::int64_t>& amounts, std::string_view mode,
        Scalar value);

/// Pads images for a layer, whose `amounts` are four, or one for all sides.
Var pad2d(const char* layer, const Var& x, const Shape& amounts, std::string_view mode);

}  // namespace detail

/// Pads `x`. `amounts` come in pairs, before and after, from the last dimension back, and negative
/// amounts crop. `mode` is "constant", "reflect", "replicate" or "circular". Only "constant" uses
/// `value`. "reflect" adds less than a dimension's size on each side, and "circular" at most that
/// size. The result keeps the layout of `x`. Sharding rule: along a dimension, for each that is
/// padded.
/// ```cpp
/// auto framed = pad(x, {1, 1, 2, 2}, "reflect");  // Left, right, top and bottom.
/// ```
template <class T>
Tensor<T> pad(const Tensor<T>& x, const std::vector<std::int64_t>& amounts,
              std::string_view mode = "constant", detail::Scalar value = 0) {
  return detail::typed<T>(detail::pad(detail::var(x), amounts, mode, value));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/pad-inl.hpp"
#endif
