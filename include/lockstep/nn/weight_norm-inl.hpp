#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/nn/weight_norm.hpp"
#include "lockstep/ops/broadcast.hpp"
#include "lockstep/ops/elementary.hpp"

namespace lockstep::detail {

/// Returns the norms in the wide type.
inline Var norms_except_dim(const Var& v, std::optional<std::int64_t> dim) {
  ReducedDims dims = ReducedDims::all();
  if (dim && *dim != -1) {
    const int kept = checked_dim("weight_norm", *dim, v.dims());
    dims = ReducedDims::none().kept();
    for (int d = 0; d < v.dims(); ++d) {
      if (d != kept) dims.add(d);
    }
  }
  return sqrt(sum(square(widened(v)), dims));
}

LOCKSTEP_INLINE Var initial_magnitudes(const Var& v, std::optional<std::int64_t> dim) {
  return cast(norms_except_dim(detach(v), dim), v.dtype());
}

LOCKSTEP_INLINE Var with_magnitudes(const Var& v, const Var& g, std::optional<std::int64_t> dim) {
  const Sharding sharding = kept_sharding(v);
  const Composite composite("weight_norm");
  const Var values = widened(v);
  const Var factors = div(widened(g), norms_except_dim(values, dim));
  return with_sharding(cast(mul(values, factors), v.dtype()), sharding);
}

}  // namespace lockstep::detail
