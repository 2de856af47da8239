#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "lockstep/backend/math/division.hpp"
#include "lockstep/backend/math/transcendental.hpp"
#include "lockstep/core/config.hpp"
#include "lockstep/core/dtype.hpp"

// The headers in math/ hold the arithmetic on single elements: elementwise functions (this file),
// casts (convert.hpp), random numbers (random.hpp) and optimizer updates (update.hpp). The CPU's
// loops and the CUDA kernels compile the same code, so each formula is written once.
//
// To add an elementwise function, write a struct here and list it in `Functions` below. Its index
// in that list is how `Kernels::map` names it. `apply` is called with Wide<T>, so it never sees a
// type of reduced precision.
namespace lockstep::detail::math {

/// The element types that a function is compiled for.
enum class Domain : std::uint8_t { floating, numbers, all };

/// The base of an elementwise function, which states how many operands it takes, and of which
/// types. A fourth operand must be a number.
template <int Arity, Domain Types = Domain::floating>
struct Function {
  static constexpr int arity = Arity;
  static constexpr bool is_compute_bound = false;
  template <class T>
  static constexpr bool accepts =
      Floating<T> || Types == Domain::all || (Types == Domain::numbers && !std::is_same_v<T, bool>);
};

/// The base of a common function whose arithmetic takes a CPU longer than its memory traffic does.
template <int Arity>
struct ComputeBound : Function<Arity> {
  static constexpr bool is_compute_bound = true;
};

/// The base of a division that is rounded to an integer. For operands that pass
/// `has_short_quotient`, a back end may call the quicker `apply<true>`.
struct Division : Function<2, Domain::numbers> {};

template <class T>
LOCKSTEP_HOST_DEVICE bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x != x;  // NOLINT(misc-redundant-expression)
  } else {
    return false;
  }
}

/// The type in which to add or multiply T. Integers are computed as unsigned, so that they wrap
/// around as in PyTorch; signed overflow would be undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

inline constexpr double inverse_sqrt_two = 0.7071067811865476;
inline constexpr double inverse_sqrt_two_pi = 0.3989422804014327;
/// Since (1 + tanh(z)) / 2 is sigmoid(2z), GELU's tanh approximation is `x` times the gate
/// `sigmoid(gelu_scale * x * (1 + gelu_cubic * x^2))`.
inline constexpr double gelu_scale = 4 * inverse_sqrt_two_pi;
inline constexpr double gelu_cubic = 0.044715;

template <class T>
LOCKSTEP_HOST_DEVICE T normal_cdf(T x) {
  return (1 + error_function(x * T(inverse_sqrt_two))) / 2;
}

#define LOCKSTEP_APPLY \
  template <class T>   \
  LOCKSTEP_HOST_DEVICE static auto apply
#define LOCKSTEP_DIVIDE                    \
  template <bool IsShort = false, class T> \
  LOCKSTEP_HOST_DEVICE static T apply

// clang-format off
struct Add : Function<2, Domain::numbers> {
  LOCKSTEP_APPLY(T x, T y) { return T(Wrapping<T>(x) + Wrapping<T>(y)); }
};
struct Sub : Function<2, Domain::numbers> {
  LOCKSTEP_APPLY(T x, T y) { return T(Wrapping<T>(x) - Wrapping<T>(y)); }
};
struct Mul : Function<2, Domain::numbers> {
  LOCKSTEP_APPLY(T x, T y) { return T(Wrapping<T>(x) * Wrapping<T>(y)); }
};
/// A product in which 0 times an infinity is 0. A NaN operand still gives NaN.
struct MulNoNan : Function<2> {
  LOCKSTEP_APPLY(T x, T y) {
    const T product = x * y;
    return is_nan(product) && !is_nan(x) && !is_nan(y) ? T(0) : product;
  }
};
struct Div : Function<2> { LOCKSTEP_APPLY(T x, T y) { return x / y; } };
struct Pow : Function<2> { LOCKSTEP_APPLY(T x, T y) { return std::pow(x, y); } };
struct Fmod : Division { LOCKSTEP_DIVIDE(T x, T y) { return truncated_remainder<IsShort>(x, y); } };
struct Remainder : Division {
  LOCKSTEP_DIVIDE(T x, T y) { return floored_remainder<IsShort>(x, y); }
};
struct FloorDivide : Division {
  LOCKSTEP_DIVIDE(T x, T y) { return floored_quotient<IsShort>(x, y); }
};
struct Atan2 : ComputeBound<2> { LOCKSTEP_APPLY(T y, T x) { return arc_tangent(y, x); } };
/// It starts from the nearer end, so that weights of 0 and 1 give the ends exactly.
struct Lerp : Function<3> {
  LOCKSTEP_APPLY(T start, T end, T weight) {
    const bool is_near = std::fabs(weight) < T(0.5);
    return (is_near ? start : end) + (is_near ? weight : weight - 1) * (end - start);
  }
};
struct NanToNum : Function<4> {
  LOCKSTEP_APPLY(T x, T nan, T high, T low) {
    const T bounded = x == T(INFINITY) ? high : x == -T(INFINITY) ? low : x;
    return is_nan(x) ? nan : bounded;
  }
};
struct Minimum : Function<2, Domain::all> {
  LOCKSTEP_APPLY(T x, T y) { return x < y || is_nan(x) ? x : y; }
};
struct Maximum : Function<2, Domain::all> {
  LOCKSTEP_APPLY(T x, T y) { return x > y || is_nan(x) ? x : y; }
};
/// An element that equals a bound stays as it is, so a zero keeps its sign.
struct Clamp : Function<3, Domain::numbers> {
  LOCKSTEP_APPLY(T x, T low, T high) { return Minimum::apply(high, Maximum::apply(low, x)); }
};

struct Equal : Function<2, Domain::all> { LOCKSTEP_APPLY(T x, T y) { return x == y; } };
struct NotEqual : Function<2, Domain::all> { LOCKSTEP_APPLY(T x, T y) { return x != y; } };
struct Less : Function<2, Domain::numbers> { LOCKSTEP_APPLY(T x, T y) { return x < y; } };
struct LessEqual : Function<2, Domain::numbers> { LOCKSTEP_APPLY(T x, T y) { return x <= y; } };
struct Where : Function<3, Domain::all> {
  LOCKSTEP_APPLY(T condition, T x, T y) { return condition != T(0) ? x : y; }
};

struct Abs : Function<1> { LOCKSTEP_APPLY(T x) { return std::fabs(x); } };
struct Sign : Function<1> { LOCKSTEP_APPLY(T x) { return T(x > 0) - T(x < 0); } };
struct Floor : Function<1> { LOCKSTEP_APPLY(T x) { return std::floor(x); } };
struct Ceil : Function<1> { LOCKSTEP_APPLY(T x) { return std::ceil(x); } };
struct Round : Function<1> { LOCKSTEP_APPLY(T x) { return std::rint(x); } };
struct Sin : Function<1> { LOCKSTEP_APPLY(T x) { return std::sin(x); } };
struct Cos : Function<1> { LOCKSTEP_APPLY(T x) { return std::cos(x); } };
struct Erf : Function<1> { LOCKSTEP_APPLY(T x) { return error_function(x); } };
struct Exp : Function<1> { LOCKSTEP_APPLY(T x) { return exponential(x); } };
struct Expm1 : Function<1> { LOCKSTEP_APPLY(T x) { return exponential_minus_one(x); } };
struct Log : ComputeBound<1> { LOCKSTEP_APPLY(T x) { return logarithm(x); } };
struct Log1p : Function<1> { LOCKSTEP_APPLY(T x) { return std::log1p(x); } };
struct Sqrt : Function<1> { LOCKSTEP_APPLY(T x) { return std::sqrt(x); } };
struct Tanh : Function<1> { LOCKSTEP_APPLY(T x) { return hyperbolic_tangent(x); } };
struct Sigmoid : Function<1> { LOCKSTEP_APPLY(T x) { return 1 / (1 + exponential(-x)); } };
struct Relu : Function<1> { LOCKSTEP_APPLY(T x) { return x < 0 ? T(0) : x; } };
struct Silu : ComputeBound<1> { LOCKSTEP_APPLY(T x) { return x * Sigmoid::apply(x); } };
struct Gelu : ComputeBound<1> { LOCKSTEP_APPLY(T x) { return x * normal_cdf(x); } };
struct TanhGelu : ComputeBound<1> {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T gate(T x) {
    return Sigmoid::apply(x * (T(gelu_scale) + T(gelu_scale * gelu_cubic) * x * x));
  }
  LOCKSTEP_APPLY(T x) { return x * gate(x); }
};
struct Softplus : ComputeBound<1> {
  LOCKSTEP_APPLY(T x) { return Relu::apply(x) + log1p_below_one(exponential(-std::fabs(x))); }
};
/// Computes leaky_relu when `value` is `x`, and its gradient when `value` is the incoming gradient.
struct Leak : Function<3> {
  LOCKSTEP_APPLY(T value, T x, T slope) { return value * (x > 0 ? T(1) : slope); }
};

/// With a beta of -1 this is the logarithm of the sigmoid, for which adding 0 turns -0 into 0.
struct ScaledSoftplus : ComputeBound<3> {
  LOCKSTEP_APPLY(T x, T beta, T threshold) {
    const T curve = Softplus::apply(x * beta) / beta + 0;
    return x * beta > threshold ? x : curve;
  }
};
struct ScaledSoftplusGrad : ComputeBound<4> {
  LOCKSTEP_APPLY(T grad, T x, T beta, T threshold) {
    const T power = exponential(-std::fabs(x * beta));
    const T curve = grad * (x * beta < 0 ? power : T(1)) / (1 + power);
    return x * beta > threshold ? grad : curve;
  }
};
struct Elu : ComputeBound<2> {
  LOCKSTEP_APPLY(T x, T alpha) {
    const T below = alpha * exponential_minus_one(-std::fabs(x));
    return x < 0 ? below : x;
  }
};
struct EluGrad : ComputeBound<3> {
  LOCKSTEP_APPLY(T grad, T x, T alpha) {
    const T below = grad * alpha * exponential(x);
    return x <= 0 ? below : grad;
  }
};
struct Relu6 : Function<1> { LOCKSTEP_APPLY(T x) { return x > 6 ? T(6) : Relu::apply(x); } };
struct Relu6Grad : Function<2> {
  LOCKSTEP_APPLY(T grad, T y) {
    const T if_not_high = y >= 6 ? T(0) : grad;
    return y <= 0 ? T(0) : if_not_high;
  }
};
struct Hardsigmoid : Function<1> { LOCKSTEP_APPLY(T x) { return Relu6::apply(x + 3) / 6; } };
struct HardsigmoidGrad : Function<2> {
  LOCKSTEP_APPLY(T grad, T x) {
    const T sixth = grad * T(1.0 / 6);
    return std::fabs(x) < 3 ? sixth : T(0);
  }
};
struct Hardswish : Function<1> { LOCKSTEP_APPLY(T x) { return x * Hardsigmoid::apply(x); } };
struct HardswishGrad : Function<2> {
  LOCKSTEP_APPLY(T grad, T x) {
    const T between = grad * (x / 3 + T(0.5));
    const T if_not_low = x < 3 ? between : grad;
    return x <= -3 ? T(0) : if_not_low;
  }
};
/// The terms of the gradient of a leaky ReLU's slope.
struct PreluGrad : Function<2> {
  LOCKSTEP_APPLY(T grad, T x) {
    const T product = grad * x;
    return x > 0 ? T(0) : product;
  }
};
struct Glu : ComputeBound<2> { LOCKSTEP_APPLY(T x, T gate) { return x * Sigmoid::apply(gate); } };
struct GluGrad : ComputeBound<3> {
  LOCKSTEP_APPLY(T grad, T x, T gate) {
    const T open = Sigmoid::apply(gate);
    return (1 - open) * open * grad * x;
  }
};
struct Huber : Function<2> {
  LOCKSTEP_APPLY(T x, T delta) {
    const T near = std::fabs(x) < delta ? std::fabs(x) : delta;
    return near * (std::fabs(x) - near / 2);
  }
};
struct HuberGrad : Function<3> {
  LOCKSTEP_APPLY(T grad, T x, T delta) { return grad * Clamp::apply(x, -delta, delta); }
};

// These move and scale values before a variance or a norm; see ops/rescaling.hpp.
struct Rescale : Function<3> {
  LOCKSTEP_APPLY(T x, T origin, T unit) { return (x - origin) / unit; }
};
/// Values that lie close together, far from 0, are taken relative to the least, which is exact.
struct Origin : Function<2> {
  LOCKSTEP_APPLY(T low, T high) { return high - low < std::fabs(low) / 16 ? low : T(0); }
};
struct Width : Function<3> {
  LOCKSTEP_APPLY(T low, T high, T least) {
    const T greatest = sizeof(T) == sizeof(float) ? T(FLT_MAX) : T(DBL_MAX);
    return Minimum::apply(Maximum::apply(high - low, least), greatest);
  }
};
/// The unit is 1 while `size^order` leaves ample room for a sum. Beyond that it is a little closer to
/// 1 than `size` is, since gradients are multiplied by it on their way.
struct Unit : Function<2> {
  LOCKSTEP_APPLY(T size, T order) {
    const T room = sizeof(T) == sizeof(float) ? 80 : 900;
    const T exponent = std::fabs(std::log2(size)) * order;
    return exponent > room && exponent < T(INFINITY) ? std::pow(size, 1 - 1 / (2 * order)) : T(1);
  }
};

// These fused gradients take the incoming gradient, and the function's result `y` or argument `x`.
struct TanhGrad : Function<2> { LOCKSTEP_APPLY(T grad, T y) { return grad * (1 - y * y); } };
struct SigmoidGrad : Function<2> { LOCKSTEP_APPLY(T grad, T y) { return grad * y * (1 - y); } };
struct ReluGrad : Function<2> { LOCKSTEP_APPLY(T grad, T y) { return y <= 0 ? T(0) : grad; } };
struct SiluGrad : ComputeBound<2> {
  LOCKSTEP_APPLY(T grad, T x) {
    const T gate = Sigmoid::apply(x);
    return grad * gate * (1 + x * (1 - gate));
  }
};
struct GeluGrad : ComputeBound<2> {
  LOCKSTEP_APPLY(T grad, T x) {
    return grad * (normal_cdf(x) + x * T(inverse_sqrt_two_pi) * exponential(x * x / -2));
  }
};
struct TanhGeluGrad : ComputeBound<2> {
  LOCKSTEP_APPLY(T grad, T x) {
    const T gate = TanhGelu::gate(x);
    // This is 0 wherever the square of `x` would overflow, so it is multiplied in first.
    const T bend = x * gate * (1 - gate);
    return grad * (gate + T(gelu_scale) * (bend + T(3 * gelu_cubic) * bend * x * x));
  }
};
struct ClampGrad : Function<4> {
  LOCKSTEP_APPLY(T grad, T x, T low, T high) {
    const T if_not_high = x <= high ? grad : T(0);
    return x >= low ? if_not_high : T(0);
  }
};
// clang-format on

#undef LOCKSTEP_APPLY
#undef LOCKSTEP_DIVIDE

/// Maps between functions and their indices, since a virtual call cannot take a type.
template <class... Members>
struct FunctionList {
  static constexpr int size = sizeof...(Members);

  template <class F>
  static constexpr int index_of() {
    static_assert((std::is_same_v<F, Members> || ...), "add the function to math::Functions");
    int index = 0;
    static_cast<void>(((std::is_same_v<F, Members> || (++index, false)) || ...));
    return index;
  }

  /// Calls `visit.template operator()<F>()` for the function at `index`.
  template <class Visitor>
  static void with(int index, Visitor&& visit) {
    int i = 0;
    static_cast<void>(((i++ == index && (visit.template operator()<Members>(), true)) || ...));
  }
};

using Functions =
    FunctionList<Add, Sub, Mul, Div, Pow, Minimum, Maximum, Equal, NotEqual, Less, LessEqual, Where,
                 Abs, Sign, Sin, Cos, Erf, Exp, Log, Log1p, Sqrt, Tanh, Sigmoid, Relu, Silu, Gelu,
                 Softplus, Leak, ScaledSoftplus, ScaledSoftplusGrad, Elu, EluGrad, Relu6, Relu6Grad,
                 Hardsigmoid, HardsigmoidGrad, Hardswish, HardswishGrad, PreluGrad, Glu, GluGrad,
                 Huber, HuberGrad, TanhGrad, SigmoidGrad, ReluGrad, SiluGrad, GeluGrad, MulNoNan,
                 Rescale, Origin, Width, Unit, TanhGelu, TanhGeluGrad, Clamp, ClampGrad, Fmod,
                 Remainder, FloorDivide, Atan2, Lerp, NanToNum, Floor, Ceil, Round, Expm1>;

/// Applies F to the first `F::arity` operands, and ignores the rest.
template <class F, class T>
LOCKSTEP_HOST_DEVICE auto call(T x, [[maybe_unused]] T y, [[maybe_unused]] T z,
                               [[maybe_unused]] T w) {
  if constexpr (F::arity == 1) {
    return F::apply(x);
  } else if constexpr (F::arity == 2) {
    return F::apply(x, y);
  } else if constexpr (F::arity == 3) {
    return F::apply(x, y, z);
  } else {
    return F::apply(x, y, z, w);
  }
}

template <class F>
inline constexpr bool is_predicate = std::is_same_v<decltype(call<F>(0.F, 0.F, 0.F, 0.F)), bool>;

/// The element type that F writes for operands of type T.
template <class F, class T>
using Result = std::conditional_t<is_predicate<F>, bool, T>;

}  // namespace lockstep::detail::math
