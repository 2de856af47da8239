#pragma once

#include "lockstep/ops/draws.hpp"

namespace lockstep {
namespace detail {

Var draw_beta(DrawTarget target, double concentration1, double concentration0, DType dtype);

}  // namespace detail

namespace distributions {

/// The Beta distribution on (0, 1), whose mean is `concentration1` over the sum of the two
/// concentrations. Both are positive. Its numbers are computed on the host, and uploaded.
template <Floating T = float>
struct Beta {
  Beta(double alpha, double beta) : concentration1(alpha), concentration0(beta) {}

  /// Draws a tensor of `shape`, or by default one number. Sharding rule: shared draw.
  /// ```cpp
  /// auto lambda = ls::distributions::Beta(0.2, 0.2).sample();
  /// ```
  Tensor<T> sample(const Shape& shape = {}, Device device = detail::default_device()) const {
    return drawn(detail::shared_target("Beta", shape, device));
  }

  /// Draws `[x.size(0), tail_shape...]`. Sharding rule: draw by position.
  Tensor<T> sample_rows(const AnyTensor& x, const Shape& tail_shape = {}) const {
    return drawn(detail::target_of_rows("Beta", detail::var(x), tail_shape));
  }

  double concentration1;  ///< The first argument, often called alpha.
  double concentration0;  ///< The second argument, often called beta.

 private:
  Tensor<T> drawn(const detail::DrawTarget& target) const {
    return detail::typed<T>(
        detail::draw_beta(target, concentration1, concentration0, detail::dtype_of<T>));
  }
};

}  // namespace distributions
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/beta-inl.hpp"
#endif
