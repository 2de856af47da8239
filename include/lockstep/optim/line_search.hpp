#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "lockstep/backend/array.hpp"

// A search for a step length that meets the strong Wolfe conditions, with the constants and
// safeguards of PyTorch's, so that the two try the same lengths. Unlike PyTorch's, it takes a loss
// that is not finite for one that is too high, and backs away from it.
namespace lockstep::detail {

/// The loss at one step length along a direction.
struct LinePoint {
  double length = 0;
  double loss = 0;
  double slope = 0;  ///< The derivative of the loss with respect to the length.
  Array gradient{};
};

/// Returns the length within [least, most] that minimises the cubic through two points, or the
/// middle of that range if the cubic has no minimum.
inline double cubic_minimum(const LinePoint& one, const LinePoint& other, double least,
                            double most) {
  const LinePoint& a = one.length <= other.length ? one : other;
  const LinePoint& b = one.length <= other.length ? other : one;
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double back = (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  const double length = b.length - (b.length - a.length) * back;
  return std::isnan(length) ? (least + most) / 2 : std::min(std::max(length, least), most);
}

/// Tries `length` first, and then at most `tries` others. `reach` is the greatest magnitude in the
/// direction. If no point meets the conditions, the result is the best one known, or `start`.
inline LinePoint strong_wolfe_search(const std::function<LinePoint(double)>& evaluate,
                                     const LinePoint& start, double length, double reach,
                                     std::int64_t tries) {
  const auto is_too_high = [&](const LinePoint& point) {
    return !(point.loss <= start.loss + 1e-4 * point.length * start.slope);
  };
  const auto is_flat = [&](const LinePoint& point) {
    return std::abs(point.slope) <= -0.9 * start.slope;
  };

  // Go further until a minimum lies between the last two points.
  LinePoint low = start;
  LinePoint high = evaluate(length);
  std::int64_t tried = 0;
  for (;; ++tried) {
    if (tried >= tries) return high.loss < start.loss ? high : start;
    if (is_too_high(high) || (tried > 1 && high.loss >= low.loss)) break;
    if (is_flat(high)) return high;
    if (high.slope >= 0) break;
    const double least = high.length + 0.01 * (high.length - low.length);
    length = cubic_minimum(low, high, least, 10 * high.length);
    low = std::exchange(high, evaluate(length));
  }
  if (high.loss < low.loss) std::swap(low, high);

  // Narrow that interval. `low` is always the end with the lower loss.
  for (bool was_near_end = false; tried < tries; ++tried) {
    const double least = std::min(low.length, high.length);
    const double most = std::max(low.length, high.length);
    if ((most - least) * reach < 1e-9) break;
    length = cubic_minimum(low, high, least, most);
    // A length next to an end gains little, so the second such in a row is moved inwards.
    const double margin = 0.1 * (most - least);
    const bool is_near_end = std::min(most - length, length - least) < margin;
    const bool moves = is_near_end && (was_near_end || length >= most || length <= least);
    if (moves) length = most - length < length - least ? most - margin : least + margin;
    was_near_end = is_near_end && !moves;

    LinePoint point = evaluate(length);
    if (is_too_high(point) || point.loss >= low.loss) {
      high = std::move(point);
      if (high.loss < low.loss) std::swap(low, high);
      continue;
    }
    if (is_flat(point)) return point;
    if (point.slope * (high.length - low.length) >= 0) high = low;
    low = std::move(point);
  }
  return low;
}

}  // namespace lockstep::detail
