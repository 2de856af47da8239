#pragma once

#include <utility>

#include "lockstep/ops/rescaling.hpp"
#include "lockstep/ops/reshape.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

/// The composed form of layer norm, RMS norm and group norm, and of their derivative. It is the
/// twin of `FusedKernels::sample_norm`. Its methods are steps of a `Composite`.
struct Standardisation {
  struct Gradients {
    Var x{};
    Var weight{};
    Var bias{};
  };

  Shape shape;            ///< The input is viewed with this shape.
  Shape dims;             ///< The dimensions of `shape` over which the statistics are taken.
  Shape parameter_shape;  ///< That of the weight and the bias.
  Shape broadcast_shape;  ///< They are viewed with this shape, which broadcasts to `shape`.
  bool centres;
  double eps;

  /// `weight` and `bias` may be undefined. The result keeps the layout of `x`. That takes no copy
  /// if it is row-major or channels-last, because the reshapes are then views.
  Var operator()(const Var& x, const Var& weight, const Var& bias) const {
    const Spread spread = spread_of(x);
    Var result = div(spread.centred, spread.deviation);
    if (weight.defined()) result = mul(result, wide_as(weight, broadcast_shape));
    if (bias.defined()) result = add(result, wide_as(bias, broadcast_shape));
    result = as(cast(result, x.dtype()), x.shape());
    result.set_view_of({});
    const Shape strides = dense_strides_like(x.array());
    return has_strides(result.array(), strides) ? std::move(result)
                                                : copy_with_strides("norm", result, strides);
  }

  /// Returns the wanted gradients, in the wide type. They can be differentiated in turn.
  Gradients gradients(const Var& incoming, const Var& x, const Var& weight, bool wants_x,
                      bool wants_weight, bool wants_bias) const {
    const Var grad = wide_as(incoming, shape);
    const Spread spread = spread_of(x);
    const Var normalised = div(spread.centred, spread.deviation);
    const auto per_parameter = [&](const Var& terms) {
      return as(sum_to(terms, broadcast_shape), parameter_shape);
    };
    Gradients all;
    if (wants_bias) all.bias = per_parameter(grad);
    if (wants_weight) all.weight = per_parameter(mul(grad, normalised));
    if (!wants_x) return all;
    const Var weighted = weight.defined() ? mul(grad, wide_as(weight, broadcast_shape)) : grad;
    const Var through_variance = mul(normalised, mean(mul(weighted, normalised), dims, true));
    const Var centred = centres ? sub(weighted, mean(weighted, dims, true)) : weighted;
    const Var scale = div(div(1, spread.deviation), spread.unit);
    all.x = as(mul(sub(centred, through_variance), scale), x.shape());
    return all;
  }

 private:
  /// The deviations from the mean, or from 0 for an RMS norm, and the root of their mean square
  /// plus `eps`. Both are divided by `unit`.
  struct Spread {
    Var unit;
    Var centred;
    Var deviation;
  };

  Spread spread_of(const Var& x) const {
    const Var values = wide_as(x, shape);
    const ReducedDims reduced = ReducedDims::listed_or_all("norm", values, dims, true);
    Bounds bounds(values, reduced);
    if (!centres) {
      bounds.low = mapped<math::Minimum>("minimum", bounds.low, 0);
      bounds.high = mapped<math::Maximum>("maximum", bounds.high, 0);
    }
    // Small values are not scaled up, because `eps` would overflow, and it outweighs their squares.
    const Var unit = unit_for(bounds.width(eps > 0 ? 1 : 0), 2);
    const Var moved = rescaled(values, centres ? Term(bounds.origin()) : Term(0), unit);
    const Var centred = centres ? sub(moved, mean(moved, reduced)) : moved;
    return {unit, centred, sqrt(add(mean(square(centred), reduced), div(div(eps, unit), unit)))};
  }

  static Var as(Var x, const Shape& sizes) {
    return x.shape() == sizes ? std::move(x) : reshape(x, sizes);
  }
  static Var wide_as(const Var& x, const Shape& sizes) { return as(widened(x), sizes); }
};

}  // namespace lockstep::detail
