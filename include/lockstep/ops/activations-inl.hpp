#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/map.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var relu_gradient(Var gradient, const Var& result) {
  Var y = mapped_over<math::ReluGrad>("relu", gradient, result);
  record("relu", y, {gradient, result}, {result}, [](BackwardContext& b) {
    if (b.needs(0)) b.set(0, relu_gradient(b.grad(), b.saved(0)));
    if (b.needs(1)) b.set(1, full_like(b.grad(), 0));
  });
  return y;
}

LOCKSTEP_INLINE Var relu(Var x) {
  Var y = mapped_over<math::Relu>("relu", x);
  record("relu", y, {x}, {y},
         [](BackwardContext& b) { b.set(0, relu_gradient(b.take_grad(), b.saved(0))); });
  return y;
}

/// Multiplies `value` by `slope` where `x` is not positive. This is both leaky ReLU, when `value`
/// is `x`, and its gradient, when `value` is the result's gradient.
inline Var scale_where_negative(const Var& value, const Var& x, double slope) {
  Var y = mapped<math::Leak>("leaky_relu", value, x, slope);
  const Var other = value.identity() != x.identity() ? x : Var();
  record("leaky_relu", y, {value, other}, {x}, [slope](BackwardContext& b) {
    if (b.needs(0)) b.set(0, scale_where_negative(b.grad(), b.saved(0), slope));
    if (b.needs(1)) b.set(1, full_like(b.grad(), 0));
  });
  return y;
}

LOCKSTEP_INLINE Var leaky_relu(const Var& x, double slope) {
  return scale_where_negative(x, x, slope);
}

LOCKSTEP_INLINE Var tanh(const Var& x) {
  Var y = mapped<math::Tanh>("tanh", x);
  record("tanh", y, {x}, {y}, [](BackwardContext& b) {
    const Var result = b.saved(0);
    b.set(0, b.creates_graph() ? mul(b.grad(), sub(1, square(result)))
                               : mapped<math::TanhGrad>("tanh", b.grad(), result));
  });
  return y;
}

LOCKSTEP_INLINE Var sigmoid(const Var& x) {
  Var y = mapped<math::Sigmoid>("sigmoid", x);
  record("sigmoid", y, {x}, {y}, [](BackwardContext& b) {
    const Var result = b.saved(0);
    b.set(0, b.creates_graph() ? mul(b.grad(), mul(result, sub(1, result)))
                               : mapped<math::SigmoidGrad>("sigmoid", b.grad(), result));
  });
  return y;
}

LOCKSTEP_INLINE Var softplus(const Var& x) {
  Var y = mapped<math::Softplus>("softplus", x);
  record("softplus", y, {x}, {x},
         [](BackwardContext& b) { b.set(0, mul(b.grad(), sigmoid(b.saved(0)))); });
  return y;
}

LOCKSTEP_INLINE Var silu(const Var& x) {
  Var y = mapped<math::Silu>("silu", x);
  record("silu", y, {x}, {x}, [](BackwardContext& b) {
    const Var input = b.saved(0);
    if (!b.creates_graph())
      return b.set(0, mapped_over<math::SiluGrad>("silu", b.take_grad(), input));
    const Var gate = sigmoid(input);
    b.set(0, mul(b.grad(), mul(gate, add(mul(input, sub(1, gate)), 1))));
  });
  return y;
}

inline Var exact_gelu(const Var& x) {
  Var y = mapped<math::Gelu>("gelu", x);
  record("gelu", y, {x}, {x}, [](BackwardContext& b) {
    const Var input = b.saved(0);
    if (!b.creates_graph())
      return b.set(0, mapped_over<math::GeluGrad>("gelu", b.take_grad(), input));
    const Var cdf = div(add(erf(mul(input, math::inverse_sqrt_two)), 1), 2);
    const Var density = mul(exp(div(square(input), -2)), math::inverse_sqrt_two_pi);
    b.set(0, mul(b.grad(), add(cdf, mul(input, density))));
  });
  return y;
}

/// Computes the derivative of `tanh_gelu` with recorded operations, for `create_graph`.
inline Var tanh_gelu_slope(const Var& x) {
  // Beyond these bounds the gate is exactly 0 or 1, and a square might overflow.
  const Var near = clamp(x, -30, 30);
  const Var excess = mul(square(near), math::gelu_cubic);
  const Var gate = sigmoid(mul(mul(near, add(excess, 1)), math::gelu_scale));
  const Var bend = mul(x, mul(gate, sub(1, gate)));
  return add(gate, mul(bend, mul(add(mul(excess, 3), 1), math::gelu_scale)));
}

inline Var tanh_gelu(const Var& x) {
  Var y = mapped<math::TanhGelu>("gelu", x);
  record("gelu", y, {x}, {x}, [](BackwardContext& b) {
    const Var input = b.saved(0);
    b.set(0, b.creates_graph() ? mul(widened(b.grad()), tanh_gelu_slope(widened(input)))
                               : mapped_over<math::TanhGeluGrad>("gelu", b.take_grad(), input));
  });
  return y;
}

LOCKSTEP_INLINE Var gelu(const Var& x, std::string_view approximate) {
  if (approximate == "none") return exact_gelu(x);
  if (approximate == "tanh") return tanh_gelu(x);
  fail("gelu: approximate is '", approximate, "'; choose 'none' or 'tanh'");
}

/// Returns a dense array that has elements as row-major [outer, size, inner], with `dim` in the
/// middle. So the softmax works in any memory order, and no layout needs a transposed copy.
inline Array around_dim(const Array& x, int dim) {
  const std::int64_t size = x.dims() > 0 ? x.shape[dim] : 1;
  const std::int64_t inner = size > 1 ? x.strides[dim] : 1;
  return relabelled(x, {x.numel() / (size * inner), size, inner});
}

inline Array softmax_array(const Array& x, int dim, bool is_log) {
  const Array input = with_strides(x, strides_for_result(x));
  Array result = empty_array(x.shape, input.strides, x.dtype, x.device());
  if (x.numel() == 0) return result;
  result.queue().softmax(around_dim(result, dim), around_dim(input, dim), is_log);
  return result;
}

/// Computes the input's gradient with one kernel, in the memory of `gradient` if nothing else
/// refers to that.
inline Var fused_softmax_gradient(Var gradient, const Array& result, int dim, bool is_log) {
  const Array y = with_strides(result, strides_for_result(result));
  if (!has_strides(gradient.array(), y.strides)) {
    gradient = Var(converted(gradient.array(), y.strides, y.dtype));
  }
  Array dx = gradient.owns_memory_alone() ? recycled(gradient)
                                          : empty_array(y.shape, y.strides, y.dtype, y.device());
  if (y.numel() > 0) {
    y.queue().softmax_backward(around_dim(dx, dim), around_dim(gradient.array(), dim),
                               around_dim(y, dim), is_log);
  }
  return Var(std::move(dx));
}

inline Var softmax_along(const char* operation, const Var& x, std::int64_t along, bool is_log) {
  const int dim = checked_dim(public_name(operation), along, std::max(x.dims(), 1));
  const Sharding sharding = sharding_along(operation, x, dim, false);
  note_number(dim);
  Var y(softmax_array(x.array(), dim, is_log), sharding);
  record(operation, y, {x}, {y}, [dim, is_log](BackwardContext& b) {
    if (!b.creates_graph()) {
      return b.set(0, fused_softmax_gradient(b.take_grad(), b.saved(0).array(), dim, is_log));
    }
    const auto dims = ReducedDims::only(dim, true);
    const Var gradient = widened(b.grad());
    const Var result = widened(b.saved(0));
    b.set(0, is_log ? sub(gradient, mul(exp(result), sum(gradient, dims)))
                    : mul(result, sub(gradient, sum(mul(gradient, result), dims))));
  });
  return y;
}

LOCKSTEP_INLINE Var softmax(const Var& x, std::int64_t dim) {
  return softmax_along("softmax", x, dim, false);
}

LOCKSTEP_INLINE Var log_softmax(const Var& x, std::int64_t dim) {
  return softmax_along("log_softmax", x, dim, true);
}

}  // namespace lockstep::detail
