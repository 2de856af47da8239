#pragma once

#include <doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

// Apart from support/values.hpp, which gives some of these names other meanings.
namespace lockstep::test::ops {

using Real = Tensor<double>;
using Reals = std::vector<Real>;
using Labels = Tensor<std::int64_t>;
using Values = std::vector<double>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline Real reals(const Values& values, const Shape& shape) {
  return tensor<double>(values, shape, device());
}
inline Real reals(const Values& values) { return reals(values, values.size()); }

inline Labels labels(const std::vector<std::int64_t>& values, const Shape& shape) {
  return tensor<std::int64_t>(values, shape, device());
}
inline Labels labels(const std::vector<std::int64_t>& values) {
  return labels(values, values.size());
}

/// 0, 1, 2 and so on, in row-major order.
inline Real counting(const Shape& shape) {
  return reshape(arange<double>(shape.numel(), device()), shape);
}

/// Distinct values between -2 and 2, none near a kink at 0.
inline Real scattered(const Shape& shape, int seed = 0) {
  Values values(shape.numel());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = 1.9 * std::sin(1.7 * static_cast<double>(i) + 0.4 + 0.83 * seed);
    values[i] = value + std::copysign(0.1, value);
  }
  return reals(values, shape);
}

/// The same values with the dimensions reversed in memory, and gaps between the elements.
inline Real strided(const Real& x) {
  Shape reversed;
  for (int d = x.dim() - 1; d >= 0; --d) reversed.push_back(d);
  const Real turned = permute(x, reversed).contiguous();
  return permute(select(stack({turned * 0 - 7, turned}, -1), -1, 1), reversed);
}

template <class T>
void check_values(const Tensor<T>& x, const Shape& shape, const Values& expected,
                  double tolerance = 1e-13) {
  REQUIRE(x.shape() == shape);
  const Values found = cast<double>(x).to_vector();
  REQUIRE(found.size() == expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const bool agrees =
        found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i])) ||
        (std::isfinite(expected[i]) &&
         std::fabs(found[i] - expected[i]) <= tolerance * (1 + std::fabs(expected[i])));
    CHECK_MESSAGE(agrees, "element ", i, " is ", found[i], ", not ", expected[i]);
  }
}

inline Real gradient_of(const std::function<Real(const Real&)>& f, const Real& at) {
  const Real x = at.detach().requires_grad(true);
  return grad(sum(f(x)), x);
}

/// First and second derivatives, and the same result, on dense and on strided inputs.
inline void check_gradients(const std::function<Real(const Reals&)>& f, const Reals& inputs) {
  const GradcheckOptions options{.eps = 1e-5, .atol = 1e-7, .rtol = 1e-6, .order = 2};
  const GradcheckResult dense = gradcheck(f, inputs, options);
  CHECK_MESSAGE(dense, dense.message);

  Reals apart;
  for (const Real& input : inputs) apart.push_back(strided(input));
  manual_seed(1);
  const Real expected = f(inputs);
  manual_seed(1);
  check_values(f(apart), expected.shape(), expected.to_vector());
  const GradcheckResult other = gradcheck(f, apart, {.eps = 1e-5, .atol = 1e-7, .rtol = 1e-6});
  CHECK_MESSAGE(other, other.message);
}

inline void check_gradient(const std::function<Real(const Real&)>& f, const Real& x) {
  check_gradients([&](const Reals& in) { return f(in[0]); }, {x});
}

}  // namespace lockstep::test::ops
