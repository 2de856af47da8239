#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/ops/rescaling.hpp"
#include "lockstep/ops/sample_norms.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

inline void check_eps(double eps) {
  if (!(eps >= 0)) fail(public_name("norm"), ": eps is ", eps, "; give 0 or more");
}

/// The deviations from the mean over some dimensions, and the root of their variance plus `eps`.
/// Both are divided by `unit`.
struct Spread {
  Var unit;
  Var centred;
  Var deviation;

  Spread(const Var& x, const Shape& list, double eps) {
    const ReducedDims dims = ReducedDims::listed_or_all("norm", x, list, true);
    const Bounds bounds(x, dims);
    // Small values are not scaled up, because `eps` would overflow, and it outweighs their squares.
    unit = unit_for(bounds.width(eps > 0 ? 1 : 0), 2);
    const Var moved = rescaled(x, bounds.origin(), unit);
    centred = sub(moved, mean(moved, dims));
    deviation = sqrt(add(mean(square(centred), dims), div(div(eps, unit), unit)));
  }
};

/// The composed form of a norm: gives `x` a mean of 0 and a variance of 1 over `dims`, and then
/// applies `weight` and `bias`, which broadcast to `x` or are undefined.
inline Var standardised(const Var& x, const Shape& dims, const Var& weight, const Var& bias,
                        double eps) {
  const Var values = widened(x);
  const Spread spread(values, dims, eps);
  Var result = div(spread.centred, spread.deviation);
  if (weight.defined()) result = mul(result, cast(weight, values.dtype()));
  if (bias.defined()) result = add(result, cast(bias, values.dtype()));
  return cast(result, x.dtype());
}

/// The derivative of a layer norm whose forward ran as a fused kernel.
struct LayerNormDerivative {
  enum Input : std::uint8_t { input_x, input_weight, input_bias };
  enum Saved : std::uint8_t { saved_x, saved_weight, saved_statistics };

  Shape dims;          ///< The dimensions that were normalised.
  Shape sample_shape;  ///< The sizes of those dimensions.
  double eps;

  void operator()(BackwardContext& b) const {
    const Var x = b.saved(saved_x);
    const Var weight = b.saved(saved_weight);
    const LayerNormInputs in{x.if_defined(), dims.dims(), weight.if_defined(), nullptr, eps};
    FusedKernels& kernels = x.array().queue().fused();
    if (BackwardContext::creates_graph() ||
        !kernels.accepts_layer_norm_backward(b.grad().array(), in)) {
      return composed(b, x, weight);
    }
    const auto memory_for = [&](Input input) {
      if (!b.needs(input)) return Array{};
      Array memory =
          input == input_x
              ? empty_array_like(x.array(), x.dtype())
              : b.memory_for(input, sample_shape, row_major_strides(sample_shape), wide(x.dtype()));
      b.set(input, Var(memory));
      return memory;
    };
    const Array dx = memory_for(input_x);
    const Array dweight = memory_for(input_weight);
    const Array dbias = memory_for(input_bias);
    kernels.layer_norm_backward(dx.if_defined(), dweight.if_defined(), dbias.if_defined(),
                                b.grad().array(), b.saved(saved_statistics).array(), in);
  }

  /// Computes the same gradients with recorded operations. The saved statistics are not in the
  /// graph although they depend on `x`, so they are computed again.
  void composed(BackwardContext& b, const Var& x, const Var& weight) const {
    const Var grad = widened(b.grad());
    const Spread spread(widened(x), dims, eps);
    const Var scale = div(div(1, spread.deviation), spread.unit);
    const Var normalised = div(spread.centred, spread.deviation);
    if (b.needs(input_bias)) b.set(input_bias, sum_to(grad, sample_shape));
    if (b.needs(input_weight)) b.set(input_weight, sum_to(mul(grad, normalised), sample_shape));
    if (!b.needs(input_x)) return;
    const Var dnormalised = weight.defined() ? mul(grad, widened(weight)) : grad;
    const Var through_mean = mean(dnormalised, dims, true);
    const Var through_variance = mul(normalised, mean(mul(dnormalised, normalised), dims, true));
    b.set(input_x, mul(sub(sub(dnormalised, through_mean), through_variance), scale));
  }
};

LOCKSTEP_INLINE Var layer_norm(const Var& x, const Shape& tail, const Var& weight, const Var& bias,
                               double eps) {
  constexpr const char* name = "layer_norm";
  check_same_device(name, {{"input", x}, {"weight", weight}, {"bias", bias}});
  const int lead = x.dims() - tail.dims();
  bool fits = lead >= 0 && !tail.empty();
  Shape dims;
  for (int d = lead; fits && d < x.dims(); ++d) {
    fits = x.shape()[d] == tail[d - lead];
    dims.push_back(d);
  }
  if (!fits) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), " but normalized_shape is ", tail,
                     "; that must be one or more of the input's last sizes");
  }
  for (const Argument& argument : {Argument{"weight", weight}, Argument{"bias", bias}}) {
    if (!argument.value.defined() || argument.value.shape() == tail) continue;
    fail<ShapeError>(name, ": ", argument.name, " has shape ", argument.value.shape(),
                     "; it must be normalized_shape, ", tail);
  }
  const Sharding sharding = layer_sharding(name, x, lead, false, {weight, bias});
  const Composite steps(name);
  check_eps(eps);
  const LayerNormInputs in{x.if_defined(), tail.dims(), weight.if_defined(), bias.if_defined(),
                           eps};
  FusedKernels& kernels = x.array().queue().fused();
  if (!kernels.accepts_layer_norm(in)) {
    return with_sharding(standardised(x, dims, weight, bias, eps), sharding);
  }
  Var y(empty_array_like(x.array(), x.dtype()), sharding);
  const Var statistics(empty_array({2, x.shape().product(0, lead)}, wide(x.dtype()), x.device()));
  kernels.layer_norm(y.array(), statistics.array(), in);
  record(name, y, {x, weight, bias}, {x, if_needed_by(x, weight), statistics},
         LayerNormDerivative{dims, tail, eps});
  return y;
}

LOCKSTEP_INLINE void check_groups(const char* operation, std::int64_t groups,
                                  std::int64_t channels) {
  if (groups > 0 && channels % groups == 0) return;
  fail<ShapeError>(operation, ": ", channels, " channels cannot be split into ", groups,
                   " groups; the number of groups must divide that of the channels");
}

LOCKSTEP_INLINE Var group_norm(const Var& x, std::int64_t groups, const Var& weight,
                               const Var& bias, double eps) {
  constexpr const char* name = "group_norm";
  check_same_device(name, {{"input", x}, {"weight", weight}, {"bias", bias}});
  const Shape& shape = x.shape();
  if (x.dims() < 2) {
    fail<ShapeError>(name, ": the input has shape ", shape, "; give [batch, channels, ...]");
  }
  check_groups(name, groups, shape[1]);
  check_one_per_channel(name, "weight", weight, shape[1]);
  check_one_per_channel(name, "bias", bias, shape[1]);
  const Sharding sharding = layer_sharding(name, x, 1, false, {weight, bias});

  // Both reshapes are views even of channels-last memory, so the result keeps the input's layout.
  const Composite steps(name);
  check_eps(eps);
  const std::int64_t width = shape[1] / groups;
  const auto by_group = [&](const Var& values) {
    return values.defined() ? reshape(values, {groups, width, 1}) : values;
  };
  const Var grouped = reshape(x, {shape[0], groups, width, shape.product(2, x.dims())});
  Var result = reshape(standardised(grouped, {2, 3}, by_group(weight), by_group(bias), eps), shape);
  result.set_view_of({});
  return with_sharding(std::move(result), sharding);
}

}  // namespace lockstep::detail
