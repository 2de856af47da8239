#pragma once

#include <utility>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/tensor/random.hpp"

namespace lockstep {
namespace detail {

inline Var dropout(const Var& x, double p, bool training = true) {
  if (!(p >= 0 && p <= 1)) fail("dropout: p is ", p, "; give a probability from 0 to 1");
  if (!training || p == 0) return x;
  const double scale = p < 1 ? 1 / (1 - p) : 0;
  // A scale rounded to a reduced precision would bias every element the same way, so such types get
  // a mask of ones and a separate multiplication.
  const bool scales_mask = !is_reduced_precision(x.dtype());
  const Var mask = random_like(
      "dropout",
      {.distribution = Distribution::bernoulli, .shift = 1 - p, .scale = scales_mask ? scale : 1},
      x);
  const Composite composite("dropout");
  Var y = mul(x, mask);
  return with_sharding(scales_mask ? std::move(y) : mul(y, scale), mask.sharding());
}

}  // namespace detail

/// Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`. `p` is from 0
/// to 1. Without `training`, nothing changes. Sharding rule: draw by position.
template <class T>
Tensor<T> dropout(const Tensor<T>& x, double p = 0.5, bool training = true) {
  return detail::on_reals(&detail::dropout, x, p, training);
}

}  // namespace lockstep
