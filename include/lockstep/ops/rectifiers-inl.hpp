#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/joining.hpp"
#include "lockstep/ops/map.hpp"
#include "lockstep/ops/rectifiers.hpp"
#include "lockstep/ops/slicing.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var elu(const Var& x, double alpha) {
  Var y = mapped<math::Elu>("elu", x, alpha);
  record("elu", y, {x}, {x}, [alpha](BackwardContext& b) {
    const Var input = b.saved(0);
    if (!b.creates_graph()) return b.set(0, mapped<math::EluGrad>("elu", b.grad(), input, alpha));
    b.set(0, mul(b.grad(), where(le(input, 0), mul(exp(clamp(input, {}, 0)), alpha), 1)));
  });
  return y;
}

/// Returns `value` where `x` lies strictly between the bounds, and 0 elsewhere.
inline Var kept_between(const Var& value, const Var& x, double low, double high) {
  return where(logical_and(gt(x, low), lt(x, high)), value, 0);
}

LOCKSTEP_INLINE Var relu6(const Var& x) {
  Var y = mapped<math::Relu6>("relu6", x);
  // The result tells where the slope is 1, and the next layer usually keeps it anyway.
  record("relu6", y, {x}, {y}, [](BackwardContext& b) {
    b.set(0, b.creates_graph() ? kept_between(b.grad(), b.saved(0), 0, 6)
                               : mapped_over<math::Relu6Grad>("relu6", b.take_grad(), b.saved(0)));
  });
  return y;
}

LOCKSTEP_INLINE Var hardsigmoid(const Var& x) {
  constexpr const char* name = "hardsigmoid";
  Var y = mapped<math::Hardsigmoid>(name, x);
  record(name, y, {x}, {x}, [](BackwardContext& b) {
    b.set(0, b.creates_graph()
                 ? kept_between(div(b.grad(), 6), b.saved(0), -3, 3)
                 : mapped_over<math::HardsigmoidGrad>(name, b.take_grad(), b.saved(0)));
  });
  return y;
}

LOCKSTEP_INLINE Var hardswish(const Var& x) {
  constexpr const char* name = "hardswish";
  Var y = mapped<math::Hardswish>(name, x);
  record(name, y, {x}, {x}, [](BackwardContext& b) {
    const Var input = b.saved(0);
    if (!b.creates_graph()) {
      return b.set(0, mapped_over<math::HardswishGrad>(name, b.take_grad(), input));
    }
    const Var slope = kept_between(add(div(input, 3), 0.5), input, -3, 3);
    b.set(0, mul(b.grad(), where(ge(input, 3), 1, slope)));
  });
  return y;
}

LOCKSTEP_INLINE Var prelu(const Var& x, const Var& weight) {
  constexpr const char* name = "prelu";
  check_same_device(name, {{"input", x}, {"weight", weight}});
  const std::int64_t channels = x.dims() > 1 ? x.shape()[1] : 1;
  if (weight.dims() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
    fail<ShapeError>(name, ": the weight has shape ", weight.shape(), " and the input ", x.shape(),
                     "; give one slope, or a vector with one for each of the ", channels,
                     " channels");
  }
  const bool is_per_channel = weight.numel() != 1;
  const Sharding sharding = layer_sharding(
      name, x, is_per_channel && has_rows_along(x, 1) ? 1 : x.dims(), false, {weight});
  const Composite steps(name);
  Shape shape = Shape::filled(x.dims(), 1);
  if (is_per_channel) shape[1] = channels;
  const Var slopes = reshaped(name, weight, shape);
  Var y = mapped<math::Leak>(name, x, x, slopes);
  record(name, y, {x, slopes}, {x, slopes}, [shape](BackwardContext& b) {
    const Var input = b.saved(0);
    const Var& gradient = b.grad();
    if (b.creates_graph()) {
      const Var is_positive = gt(input, 0);
      if (b.needs(0)) b.set(0, where(is_positive, gradient, mul(gradient, b.saved(1))));
      if (b.needs(1)) b.set(1, sum_to(where(is_positive, 0, mul(gradient, input)), shape));
      return;
    }
    if (b.needs(1)) b.set(1, sum_to(mapped<math::PreluGrad>(name, gradient, input), shape));
    if (b.needs(0)) b.set(0, mapped_over<math::Leak>(name, b.take_grad(), input, b.saved(1)));
  });
  return with_sharding(std::move(y), sharding);
}

inline Var softplus_as(const char* operation, const Var& x, double beta, double threshold) {
  Var y = mapped<math::ScaledSoftplus>(operation, x, beta, threshold);
  record(operation, y, {x}, {x}, [operation, beta, threshold](BackwardContext& b) {
    const Var input = b.saved(0);
    if (!b.creates_graph()) {
      return b.set(0,
                   mapped<math::ScaledSoftplusGrad>(operation, b.grad(), input, beta, threshold));
    }
    const Var scaled = mul(input, beta);
    b.set(0, mul(b.grad(), where(gt(scaled, threshold), 1, sigmoid(scaled))));
  });
  return y;
}

LOCKSTEP_INLINE Var logsigmoid(const Var& x) { return softplus_as("logsigmoid", x, -1, INFINITY); }

LOCKSTEP_INLINE Var scaled_softplus(const Var& x, double beta, double threshold) {
  if (beta == 0 || !std::isfinite(beta)) {
    fail("softplus: beta is ", beta, "; give a finite number other than 0");
  }
  return softplus_as("softplus", x, beta, threshold);
}

/// Returns the first or the second half of `x` along `dim`.
inline Var glu_half(const Var& x, int dim, int which) {
  return sliced("glu", x, dim, which * (x.shape()[dim] / 2), x.shape()[dim] / 2);
}

inline Var glu_gradient(const Var& gradient, const Var& x, int dim) {
  const Var values = glu_half(x, dim, 0);
  const Var gates = glu_half(x, dim, 1);
  if (BackwardContext::creates_graph()) {
    const Var open = sigmoid(gates);
    const Var first = mul(gradient, open);
    return cat({first, mul(mul(first, values), sub(1, open))}, dim);
  }
  Var dx(empty_array_like(x.array(), x.dtype()));
  map_into<math::Glu>(glu_half(dx, dim, 0).array(), gradient.array(), gates.array());
  map_into<math::GluGrad>(glu_half(dx, dim, 1).array(), gradient.array(), values.array(),
                          gates.array());
  return dx;
}

LOCKSTEP_INLINE Var glu(const Var& x, std::int64_t along) {
  const int dim = checked_dim("glu", along, x.dims());
  if (x.shape()[dim] % 2 != 0) {
    fail<ShapeError>("glu: dimension ", dim, " of ", x.shape(),
                     " cannot be halved; give it an even size");
  }
  const Sharding sharding = sharding_along("glu", x, dim, false);
  const Composite steps("glu");
  Var y = mapped<math::Glu>("glu", glu_half(detach(x), dim, 0), glu_half(detach(x), dim, 1));
  record("glu", y, {x}, {x},
         [dim](BackwardContext& b) { b.set(0, glu_gradient(b.grad(), b.saved(0), dim)); });
  return with_sharding(std::move(y), sharding);
}

}  // namespace lockstep::detail
