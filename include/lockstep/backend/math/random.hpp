#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/core/config.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/philox.hpp"

namespace lockstep::detail {

enum class Distribution : std::uint8_t {
  uniform,    ///< `shift + scale * u`, with u uniform in [0, 1).
  normal,     ///< `shift + scale * z`, with z standard normal.
  bernoulli,  ///< `scale` with probability `shift`, else 0.
};

/// Describes the random numbers that fill one tensor. An element's value depends on its position in
/// the whole tensor, so a sharded tensor gets the same values on any number of replicas. In
/// row-major order, a replica's shard consists of runs of `run_length` elements. In the whole
/// tensor those runs begin `whole_run_length` apart, and the first begins at `run_offset`.
struct Draw {
  Distribution distribution = Distribution::uniform;
  double shift = 0;
  double scale = 1;
  std::uint64_t seed = 0;
  std::uint64_t count = 0;   ///< The number of earlier draws, which is below 2^48.
  std::uint64_t stream = 0;  ///< Gives each replica its own numbers in a local draw. Below 2^16.
  std::int64_t run_length = 1;
  std::int64_t whole_run_length = 1;
  std::int64_t run_offset = 0;
};

namespace math {

/// Turns random bits into a float or double in [0, 1). It uses only as many bits as T holds
/// exactly, so that rounding never gives 1.
template <class T>
LOCKSTEP_HOST_DEVICE T unit_interval(std::uint64_t bits) {
  constexpr unsigned digits = std::numeric_limits<T>::digits;
  // Most vector units can convert 32-bit integers to reals, but not 64-bit integers.
  using Integer = std::conditional_t<(digits < 32), std::int32_t, std::int64_t>;
  return static_cast<T>(static_cast<Integer>(bits >> (64 - digits))) /
         static_cast<T>(std::uint64_t{1} << digits);
}

/// Rounds a uniform draw from [low, high) to T. If the nearest value of a narrow T is outside that
/// interval, it takes the next one inside. Such types draw in float, since their few digits would
/// otherwise leave out nearly all of the values close to 0.
template <class T>
LOCKSTEP_HOST_DEVICE T rounded_within(Wide<T> value, [[maybe_unused]] Wide<T> low,
                                      [[maybe_unused]] Wide<T> high) {
  const T nearest = value;
  if constexpr (!std::is_same_v<T, Wide<T>>) {
    const bool is_above = nearest >= high;
    const bool is_negative = nearest.bits >= 0x8000;  // That includes -0.
    T next = nearest;
    next.bits = static_cast<std::uint16_t>(next.bits + (is_above == is_negative ? 1 : -1));
    if ((is_above || nearest < low) && next >= low && next < high) return next;
  }
  return nearest;
}

/// Returns the position in the whole tensor of the local tensor's element `index`.
LOCKSTEP_HOST_DEVICE inline std::int64_t whole_position(const Draw& draw, std::int64_t index) {
  const std::int64_t run = draw.run_length == draw.whole_run_length ? 0 : index / draw.run_length;
  return index + run * (draw.whole_run_length - draw.run_length) + draw.run_offset;
}

/// Turns one element's bits into a value of the draw's distribution.
template <class T>
LOCKSTEP_HOST_DEVICE T random_value(const Draw& draw, RandomBits bits) {
  using W = Wide<T>;
  const auto shift = static_cast<W>(draw.shift);
  const auto scale = static_cast<W>(draw.scale);
  if (draw.distribution == Distribution::uniform) {
    return rounded_within<T>(shift + scale * unit_interval<W>(bits.low), shift,
                             static_cast<W>(draw.shift + draw.scale));
  }
  if (draw.distribution == Distribution::bernoulli) {
    // The comparison is in float for every T, so that a model gets the same dropout masks in any
    // precision.
    return unit_interval<float>(bits.low) < static_cast<float>(draw.shift) ? scale : W(0);
  }
  const W radius = std::sqrt(-2 * std::log(1 - unit_interval<W>(bits.low)));
  return shift + scale * radius * std::cos(W(6.283185307179586) * unit_interval<W>(bits.high));
}

/// Returns the value of the element at row-major position `index` in the local tensor.
template <class T>
LOCKSTEP_HOST_DEVICE T random_element(const Draw& draw, std::int64_t index) {
  const auto position = static_cast<std::uint64_t>(whole_position(draw, index));
  return random_value<T>(draw, philox(draw.seed, position, (draw.stream << 48U) | draw.count));
}

}  // namespace math
}  // namespace lockstep::detail
