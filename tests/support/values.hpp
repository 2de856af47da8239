#pragma once

#include <doctest.h>

#include <cmath>
#include <cstddef>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace lockstep::test {

using Reals = Tensor<double>;
using Labels = Tensor<std::int64_t>;

inline Reals reals(const std::vector<double>& values) { return tensor<double>(values); }
inline Reals reals(const std::vector<double>& values, const Shape& shape) {
  return tensor<double>(values, shape);
}

inline void check_values(const Reals& actual, const std::vector<double>& expected,
                         double tolerance = 1e-10) {
  const std::vector<double> values = actual.to_vector();
  REQUIRE(values.size() == expected.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected[i]) <= tolerance) continue;
    FAIL_CHECK("element ", i, " is ", values[i], " and not ", expected[i]);
    return;
  }
}

inline void check_same(const Reals& actual, const Reals& expected, double tolerance = 1e-10) {
  CHECK(actual.shape() == expected.shape());
  check_values(actual, expected.to_vector(), tolerance);
}

inline void check_grad(const Reals& leaf, const std::vector<double>& expected) {
  REQUIRE(leaf.grad().has_value());
  check_values(*leaf.grad(), expected);
}

}  // namespace lockstep::test
