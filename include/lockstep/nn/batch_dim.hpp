#pragma once

#include "lockstep/autograd/var.hpp"
#include "lockstep/sharding/rules.hpp"

// A check for the layers that take sequences, whose batch need not be dimension 0.
namespace lockstep::detail {

inline constexpr const char* batch_first_cure =
    "make the layer's batch_first agree with the wrapper's dim";

/// Throws if `value` is split along another dimension than `dim`, which is -1 if it has no batch.
inline void check_split_along_batch(const char* layer, const char* what, const Var& value, int dim,
                                    const char* cure) {
  const Sharding sharding = kept_sharding(value);
  if (sharding.kind != Sharding::shard || sharding.dim == dim) return;
  fail<ShapeError>(layer, ": ", what, ", of shape ", value.shape(), ", is split along dimension ",
                   sharding.dim, ", which does not hold its batch; ", cure);
}

}  // namespace lockstep::detail
