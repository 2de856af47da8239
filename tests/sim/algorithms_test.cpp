#include "lockstep/core/modes.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "sim/simulator/choices.hpp"
#include "support/errors.hpp"

// Which of cuBLASLt's algorithms runs a product. Each test has a width, and so a plan, of its own.
namespace lockstep::test::algorithms_test {

using namespace arrays;

/// Checks relu({1, -1}' {5, 5, ...} + 2), with a bias `shift` elements past an aligned address.
sim::AlgorithmRun check_layer(Index width, Index shift = 0) {
  const AllowTF32 fuses_relu;
  const Array bias = input(Values(width, 2), width, DType::float32, Layout::row_major, shift);
  const Array out = output({1, 2, width}, DType::float32);
  queue().matmul(out, input({1, -1}, {1, 2, 1}, DType::float32),
                 input(Values(width, 5), {1, 1, width}, DType::float32), {&bias, true});
  Values expected(width, 7);
  expected.resize(2 * width);
  check_equal(out, expected);
  return sim::last_algorithm();
}

TEST_CASE("an algorithm that is refused when it runs gives way to the next, which is kept") {
  const WithFaults faults({.failing_call = sim::refused_algorithm, .times = 2});
  CHECK(check_layer(41) == sim::AlgorithmRun{2, true, true});
  sim::reset_counters();
  CHECK(check_layer(41) == sim::AlgorithmRun{2, true, true});
  CHECK(sim::counters().plans_built == 0);
}

TEST_CASE("when every fused algorithm is refused, the product runs without its epilogue") {
  const WithFaults faults(
      {.failing_call = sim::refused_algorithm, .times = sim::offered_algorithms});
  CHECK(check_layer(42) == sim::AlgorithmRun{0, false, false});
  CHECK(check_layer(42) == sim::AlgorithmRun{0, false, false});
}

TEST_CASE("a product that no algorithm runs is an error, and is not remembered") {
  {
    const WithFaults faults({.failing_call = sim::refused_algorithm, .times = 1000});
    check_error<DeviceError>([] { check_layer(43); }, {"matmul", "[1, 1, 43]", "cuda:0"});
  }
  CHECK(check_layer(43) == sim::AlgorithmRun{0, true, true});
}

TEST_CASE("a product's bias is fused only if it is aligned to 16 bytes") {
  for (const Index shift : {0, 1, 2, 4}) {
    const bool is_aligned = shift % 4 == 0;
    CHECK(check_layer(44, shift) == sim::AlgorithmRun{0, is_aligned, is_aligned});
  }
}

}  // namespace lockstep::test::algorithms_test
