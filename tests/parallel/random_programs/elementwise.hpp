#pragma once

#include "parallel/random_programs/scope.hpp"

namespace lockstep::test::random_programs {

inline Operation unary(const char* name, Real (*f)(const Real&)) {
  return {name, [f](Scope& s) {
            const Value x = s.any();
            return s.like(x, f(x));
          }};
}

inline Operation binary(const char* name, Real (*f)(const Real&, const Real&)) {
  return {name, [f](Scope& s) {
            const Value x = s.any();
            const Real other = s.partner(x);
            return s.like(x, s.chance(0.5) ? f(x, other) : f(other, x));
          }};
}

inline Real in_place(const Real& x) {
  Real total = zeros_like(x);
  total += x.detach();
  total *= 3;
  total -= x;
  return total;
}

/// Stands for a user's kernel that treats each row by itself.
inline Real custom_cube(const Real& x) {
  static const auto cube = custom_op(
      "cube", [](const Real& v) { return v * v * v; },
      [](const Real& gradient, const Real& v) { return 3 * gradient * v * v; },
      {.is_rowwise = true});
  return cube(x);
}

inline Operations elementwise_operations() {
  using X = const Real&;
  return {
      binary("add", [](X a, X b) { return a + b; }),
      binary("sub", [](X a, X b) { return a - b; }),
      binary("mul", [](X a, X b) { return a * b; }),
      binary("div", [](X a, X b) { return a / positive(b); }),
      binary("pow", [](X a, X b) { return pow(positive(a), tanh(b)); }),
      binary("maximum", [](X a, X b) { return maximum(generic(a), b); }),
      binary("minimum", [](X a, X b) { return minimum(generic(a), b); }),
      binary("where", [](X a, X b) { return where(generic(a) < b, a, b); }),
      binary("logic",
             [](X a, X b) {
               const Real c = generic(a);
               return a * cast<Float>(((c > b && c <= 1) || !(c >= -1)) ^ ((c == b) != (c < 0)));
             }),
      unary("numbers", [](X x) { return 1 - -x / 2 + 2 / positive(x); }),
      unary("exp", [](X x) { return exp(x); }),
      unary("log", [](X x) { return log(positive(x)) - log1p(square(x)); }),
      unary("sqrt", [](X x) { return sqrt(positive(x)); }),
      unary("rsqrt", [](X x) { return rsqrt(positive(x)); }),
      unary("sin", [](X x) { return sin(x); }),
      unary("cos", [](X x) { return cos(x); }),
      unary("erf", [](X x) { return erf(x); }),
      unary("abs", [](X x) { return abs(generic(x)); }),
      unary("sign", [](X x) { return sign(generic(x)); }),
      unary("clamp", [](X x) { return clamp(generic(x), -0.5, 0.5); }),
      unary("masked_fill", [](X x) { return masked_fill(x, generic(x) > 0, 2); }),
      unary("relu", [](X x) { return relu(generic(x)); }),
      unary("leaky_relu", [](X x) { return leaky_relu(generic(x), 0.2); }),
      unary("tanh", [](X x) { return tanh(x); }),
      unary("sigmoid", [](X x) { return sigmoid(x); }),
      unary("softplus", [](X x) { return softplus(x); }),
      unary("silu", [](X x) { return silu(x); }),
      unary("gelu", [](X x) { return gelu(x) + gelu(x, "tanh"); }),
      unary("dropout", [](X x) { return dropout(x, 0.3); }),
      unary("randn_like", [](X x) { return x * randn_like(x); }),
      unary("cast", [](X x) { return x + cast<Float>(cast<std::int64_t>(generic(x))); }),
      unary("clone", [](X x) { return x.contiguous().clone(); }),
      unary("detach", [](X x) { return x * x.detach(); }),
      unary("in place", &in_place),
      unary("custom_op", &custom_cube),
  };
}

}  // namespace lockstep::test::random_programs
