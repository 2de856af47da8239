#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/precision.hpp"
#include "lockstep/ops/beta.hpp"

namespace lockstep::detail {

/// Gives one element of a draw as many random numbers as rejection sampling needs. Each comes from
/// another key, at the element's position in the whole tensor.
struct ElementStream {
  Draw draw;
  std::int64_t index;

  double next(Distribution distribution) {
    draw.seed += 0x9E3779B97F4A7C15U;
    draw.distribution = distribution;
    return math::random_element<double>(draw, index);
  }

  /// Returns the logarithm of a Gamma variate, by the method of Marsaglia and Tsang (2000). With a
  /// small `shape`, the variate itself would often underflow.
  double log_of_gamma(double shape) {
    const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
    const double boost = shape < 1 ? std::log(1 - next(Distribution::uniform)) / shape : 0;
    for (;;) {
      const double z = next(Distribution::normal);
      const double root = 1 + z / (3 * std::sqrt(d));
      if (root <= 0) continue;
      const double v = root * root * root;
      const double u = next(Distribution::uniform);
      if (u < 1 - 0.0331 * z * z * z * z || std::log(u) < z * z / 2 + d * (1 - v + std::log(v))) {
        return std::log(d * v) + boost;
      }
    }
  }
};

LOCKSTEP_INLINE Var draw_beta(DrawTarget target, double concentration1, double concentration0,
                              DType dtype) {
  if (!(concentration1 > 0 && concentration0 > 0 &&
        std::isfinite(concentration1 + concentration0))) {
    fail("Beta: the concentrations are ", concentration1, " and ", concentration0,
         "; both must be positive and finite");
  }
  add_host_value(target.sharding, "Beta", concentration1);
  add_host_value(target.sharding, "Beta", concentration0);
  const Draw draw = next_draw("Beta", {}, target.shape, target.sharding);
  // These bounds keep a value from rounding to 0 or 1 in its type.
  const double least = least_normal(dtype);
  const double greatest = 1 - epsilon_of(dtype) / 2;
  std::vector<double> values(static_cast<std::size_t>(target.shape.numel()));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    ElementStream stream{draw, i};
    const double first = stream.log_of_gamma(concentration1);
    const double second = stream.log_of_gamma(concentration0);
    values[i] = std::clamp(1 / (1 + std::exp(second - first)), least, greatest);
  }
  return cast(uploaded_draw(target, values.data(), DType::float64), dtype);
}

}  // namespace lockstep::detail
