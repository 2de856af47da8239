#pragma once

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/broadcast.hpp"
#include "lockstep/ops/map.hpp"

// Variances and norms take differences and powers, which cancel, overflow or vanish although the
// result is an ordinary number. So they first move and scale the values that need it. All other
// values get an origin of 0 and a unit of 1, and keep their bits.
//
// The results do not depend on the origin or the unit, so those need no gradient. These functions
// are steps of a `Composite`.
namespace lockstep::detail {

/// Returns `(x - origin) / unit`.
inline Var rescaled(const Var& x, const Term& origin, const Var& unit) {
  Var y = mapped<math::Rescale>("div", x, origin, unit);
  record("div", y, {x}, {unit}, [](BackwardContext& b) {
    const Var gradient = b.take_grad();
    b.set(0, b.creates_graph() ? div(gradient, b.saved(0))
                               : mapped_over<math::Div>("div", gradient, b.saved(0)));
  });
  return y;
}

/// The least and the greatest elements over some dimensions, which are kept.
struct Bounds {
  Var low;
  Var high;

  /// The bounds of no elements are 0.
  Bounds(const Var& x, ReducedDims dims) {
    const auto bound = [&](Reduce kind) {
      return Var(
          reduced_array(x.numel() > 0 ? kind : Reduce::sum, x.array(), dims.kept(), x.dtype()));
    };
    low = bound(Reduce::min);
    high = bound(Reduce::max);
  }

  /// Returns an origin from which the mean of the elements is accurate, and exact for a constant.
  Var origin() const { return mapped<math::Origin>("sub", low, high); }
  /// Returns the distance between the bounds, but no less than `least`, and finite.
  Var width(double least = 0) const { return mapped<math::Width>("sub", low, high, least); }
};

/// Returns a unit in which the `order`th powers of numbers up to `size` can be summed.
inline Var unit_for(const Var& size, double order) {
  return mapped<math::Unit>("pow", size, order);
}

}  // namespace lockstep::detail
