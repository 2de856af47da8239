#include <doctest.h>

#include <algorithm>
#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::random_test {

using namespace arrays;

Values drawn(const Draw& draw, Index count, DType dtype = DType::float32) {
  const Array out = output(count, dtype, Layout::row_major, 1);
  queue().random(out, draw);
  return read(out);
}

LOCKSTEP_KERNEL_TEST(
    "random gives each element the value that the host computes for its position") {
  for (const DType dtype : real_types) {
    for (const auto kind : {Distribution::uniform, Distribution::normal, Distribution::bernoulli}) {
      INFO(dtype, " distribution ", kind);
      const Draw draw{kind, 0.25, 2, 7, 3, 1};
      Values expected;
      with_floating(dtype, [&]<class T>() {
        for (Index i = 0; i < 301; ++i) expected.push_back(math::random_element<T>(draw, i));
      });
      check_within(drawn(draw, 301, dtype), expected, tolerance(dtype), 4);
      CHECK(drawn(draw, 0, dtype).empty());
    }
  }
}

LOCKSTEP_KERNEL_TEST("random numbers have their distribution's mean and variance") {
  constexpr Index count = 4096;
  const auto check_moments = [](const Draw& draw, double mean, double variance) {
    double sum = 0;
    double squares = 0;
    for (const double value : drawn(draw, count)) {
      sum += value;
      squares += (value - mean) * (value - mean);
    }
    // Four standard errors.
    CHECK(std::abs(sum / count - mean) < 4 * std::sqrt(variance / count));
    CHECK(std::abs(squares / count / variance - 1) < 4 * std::sqrt(2.0 / count));
  };
  check_moments({Distribution::uniform, -1, 6}, 2, 3);
  check_moments({Distribution::normal, 1, 3}, 1, 9);
  check_moments({Distribution::bernoulli, 0.25, 4}, 1, 3);
}

LOCKSTEP_KERNEL_TEST("uniform numbers stay below 1 in bfloat16") {
  const Values values = drawn({}, 2048, DType::bfloat16);
  CHECK(*std::max_element(values.begin(), values.end()) == 1 - 0x1p-8);
  // The least of 2048 draws is close to 1 / 2048, which is between 0 and the next multiple of 2^-8.
  const double least = *std::min_element(values.begin(), values.end());
  CHECK(least > 0);
  CHECK(least < 0x1p-8);
}

LOCKSTEP_KERNEL_TEST("a shard draws its own part of the whole tensor's numbers") {
  const Values whole = drawn({.seed = 5}, 3 * 7);
  const Values shard =
      drawn({.seed = 5, .run_length = 2, .whole_run_length = 7, .run_offset = 4}, 3 * 2);
  CHECK(shard == Values{whole[4], whole[5], whole[11], whole[12], whole[18], whole[19]});
}

LOCKSTEP_KERNEL_TEST("another seed, count or stream draws other numbers") {
  const Values first = drawn({}, 8);
  CHECK(drawn({}, 8) == first);
  CHECK(drawn({.seed = 1}, 8) != first);
  CHECK(drawn({.count = 1}, 8) != first);
  CHECK(drawn({.stream = 1}, 8) != first);
  CHECK(drawn({.stream = 1}, 8) != drawn({.count = 1}, 8));
}

}  // namespace lockstep::test::random_test
