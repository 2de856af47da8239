#pragma once

#include <string_view>
#include <utility>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/channel_dropout.hpp"
#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/tensor/random.hpp"

namespace lockstep::detail {

/// Applies dropout with one draw for each index of the first `drawn_dims` dimensions of `x`.
inline Var dropout_of_slices(const char* operation, const Var& x, int drawn_dims, double p,
                             bool training) {
  if (!(p >= 0 && p <= 1)) fail(operation, ": p is ", p, "; give a probability from 0 to 1");
  if (!training || p == 0) return x;
  Shape shape = x.shape();
  for (int d = drawn_dims; d < x.dims(); ++d) shape[d] = 1;
  const Sharding sharding = sharding_of_draw(operation, x);
  // If the rows lie along a dimension that shares one draw, all replicas need the same mask.
  const bool is_shared = sharding.kind == Sharding::shard && sharding.dim >= drawn_dims;
  const double scale = p < 1 ? 1 / (1 - p) : 0;
  // A scale rounded to a reduced precision would bias every element the same way.
  const bool scales_mask = !is_reduced_precision(x.dtype());
  const Var mask = random(operation, {Distribution::bernoulli, 1 - p, scales_mask ? scale : 1},
                          shape, x.dtype(), x.device(), is_shared ? Sharding{} : sharding);
  const Sharding result = tracks_sharding() ? sharding : Sharding{};
  const Composite steps(operation);
  Var y = mul(x, mask);
  return with_sharding(scales_mask ? std::move(y) : mul(y, scale), result);
}

LOCKSTEP_INLINE Var channel_dropout(const Var& x, int spatial, double p, bool training) {
  constexpr const char* names[] = {"dropout1d", "dropout2d", "dropout3d"};
  const char* name = names[spatial - 1];
  const bool is_batch = (spatial == 2 && x.dims() >= 2) || has_batch_dim(name, x, spatial);
  return dropout_of_slices(name, x, is_batch ? 2 : 1, p, training);
}

LOCKSTEP_INLINE Var stochastic_depth(const Var& x, double p, std::string_view mode, bool training) {
  constexpr const char* name = "stochastic_depth";
  if (mode != "row" && mode != "batch") {
    fail(name, ": there is no mode '", mode, "'; use row or batch");
  }
  if (mode == "row" && x.dims() == 0) {
    fail<ShapeError>(name, ": a scalar has no rows; give [batch, ...], or use the mode batch");
  }
  return dropout_of_slices(name, x, mode == "row" ? 1 : 0, p, training);
}

}  // namespace lockstep::detail
