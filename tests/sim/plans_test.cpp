#include <cmath>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "lockstep/core/modes.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "sim/simulator/card.hpp"
#include "sim/simulator/choices.hpp"
#include "support/errors.hpp"

namespace lockstep::test::plans_test {

using namespace arrays;

/// TF32 has 10 bits after the point, so it rounds this to 1.
constexpr float nearly_one = 1 + 0x1p-12F;

Array images(const Shape& shape, double value) {
  const Array array = empty_array(shape, channels_last_strides(shape), DType::float32, gpu(0));
  array.queue().fill(array, value);
  return array;
}

Array convolved(Index width, const Epilogue& epilogue = {}) {
  const Array y = images({1, 16, 2, width}, 0);
  y.queue().conv_forward(y, images(y.shape, nearly_one), images({16, 16, 1, 1}, 1), {}, epilogue);
  return y;
}

Array multiplied(Index rows) {
  const Array y = empty_array({1, rows, 1}, DType::float32, gpu(0));
  y.queue().matmul(y, relabelled(floats(rows * 16, nearly_one, gpu(0)), {1, rows, 16}),
                   relabelled(floats(16, 1, gpu(0)), {1, 16, 1}), {});
  return y;
}

TEST_CASE("float products and convolutions are strict unless TF32 is allowed") {
  for (const bool allowed : {false, true, false}) {
    const AllowTF32 mode(allowed);
    const bool may_round = allowed && sim::card().has_tf32();
    CHECK(holds(multiplied(3), may_round ? 16 : 16 * nearly_one));
    // For so small a convolution, cuDNN prefers plain cores on some cards.
    Array y;
    const bool rounds = sim::engines_run_by([&] { y = convolved(3); }).back().rounds_to_tf32;
    CHECK((may_round || !rounds));
    CHECK(holds(y, rounds ? 16 : 16 * nearly_one));
  }
}

TEST_CASE("a plan is built once") {
  convolved(5);
  multiplied(5);
  sim::reset_counters();
  convolved(5);
  multiplied(5);
  CHECK(sim::counters().plans_built == 0);
}

/// While it lives, LOCKSTEP_PLAN_CACHE is set.
struct PlanLimit {
  explicit PlanLimit(const char* count) { ::setenv("LOCKSTEP_PLAN_CACHE", count, 1); }
  ~PlanLimit() { ::unsetenv("LOCKSTEP_PLAN_CACHE"); }
};

bool builds_a_plan(const auto& work) {
  sim::reset_counters();
  work();
  return sim::counters().plans_built > 0;
}

TEST_CASE("a full cache drops the plans that were used longest ago, after their work has run") {
  const PlanLimit limit("8");
  const auto check_cache = [](const auto& run) {
    std::vector<Array> results;
    run(100);
    for (Index size = 101; size < 125; ++size) {
      results.push_back(run(size));
      CHECK_FALSE(builds_a_plan([&] { run(100); }));
    }
    // The simulator runs work only when the host waits, so the eviction has had to wait.
    sim::reset_counters();
    for (Index size = 125; size < 128; ++size) results.push_back(run(size));
    CHECK(sim::counters().host_waits > 0);
    for (const Array& result : results) CHECK(holds(result, 16 * nearly_one));
    CHECK_FALSE(builds_a_plan([&] { run(123); }));
    CHECK(builds_a_plan([&] { run(119); }));
  };
  check_cache([](Index width) { return convolved(width); });
  check_cache([](Index rows) { return multiplied(rows); });
}

TEST_CASE("a cache holds 1,024 plans, unless its variable gives another number") {
  for (Index rows = 200; rows < 200 + 1025; ++rows) multiplied(rows);
  CHECK_FALSE(builds_a_plan([] { multiplied(200 + 1025 - 768); }));
  CHECK(builds_a_plan([] { multiplied(200); }));
  Index rows = 2000;
  for (const char* wrong : {"0", "", "-1", "1k"}) {
    const PlanLimit limit(wrong);
    check_error<DeviceError>([&] { multiplied(++rows); }, {"LOCKSTEP_PLAN_CACHE", "above 0"});
  }
}

TEST_CASE("an engine that fails at its first run gives way to the next") {
  const AllowTF32 mode;
  const WithFaults faults({.failing_call = "cudnnBackendExecute"});
  const Array y = convolved(11);
  CHECK((holds(y, 16) || holds(y, 16 * nearly_one)));  // With tensor cores or without.
  CHECK(sim::faults_struck() == 1);
}

TEST_CASE("timing tries several plans, and then keeps one") {
  const TimeConvolutions mode;
  sim::reset_counters();
  CHECK(holds(convolved(7), 16 * nearly_one));
  CHECK(sim::counters().plans_built > 1);
  sim::reset_counters();
  CHECK(holds(convolved(7), 16 * nearly_one));
  CHECK(sim::counters().plans_built == 0);
}

TEST_CASE("a convolution takes its bias and ReLU in the same launch" *
          doctest::skip(!sim::card().has_tf32())) {
  const AllowTF32 mode;
  const Array bias = floats(16, -6, gpu(0));
  convolved(9, {.bias = &bias, .relu = true});
  sim::reset_counters();
  CHECK(holds(convolved(9, {.bias = &bias, .relu = true}), 10));
  CHECK(sim::counters().launches == 3 + 1);  // Three fills.
}

/// Whether a NaN in the bias survives the ReLU, and how many operations cuDNN was given.
std::pair<bool, std::size_t> fate_of_nan(DType dtype) {
  const auto ones = [&](const Shape& shape) {
    return input(Values(shape.numel(), 1), shape, dtype, Layout::channels_last);
  };
  const Array bias = input(Values(16, nan), 16, dtype);
  const Array y = output({2, 16, 9, 9}, dtype, Layout::channels_last);
  const auto runs = sim::engines_run_by(
      [&] { queue().conv_forward(y, ones(y.shape), ones({16, 16, 1, 1}), {}, {&bias, true}); });
  return {std::isnan(read(y).at(0)), runs.at(0).operations};
}

TEST_CASE("a convolution's ReLU keeps NaN in strict arithmetic, and its bias is still fused") {
  CHECK(fate_of_nan(DType::float32) == std::pair(true, std::size_t{2}));
  CHECK(fate_of_nan(DType::float64).first);
}

TEST_CASE("a ReLU that cuDNN has fused loses NaN, so DetectAnomaly does not let it") {
  const AllowTF32 mode;
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    INFO(dtype);
    if (sim::card().has_tf32()) CHECK(fate_of_nan(dtype) == std::pair(false, std::size_t{3}));
    const DetectAnomaly anomalies;
    CHECK(fate_of_nan(dtype).first);
  }
}

TEST_CASE("a cached product takes each call's own bias") {
  const Array ones = relabelled(floats(1, 1, gpu(0)), {1, 1, 1});
  const std::vector<Array> biases{floats(1, 10, gpu(0)), floats(1, 20, gpu(0))};
  for (const int i : {0, 1}) {
    const Array y = empty_array_like(ones, DType::float32);
    y.queue().matmul(y, ones, ones, {.bias = &biases[i]});
    CHECK(holds(y, 11 + 10 * i));
  }
}

TEST_CASE("a product may have more matrices than a grid has layers") {
  constexpr Index batches = 65'537;
  Values numbers(batches);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Array a = input(numbers, {batches, 1, 1}, DType::float32);
  Array b = input({2}, {1, 1, 1}, DType::float32);
  expand_view(b, a.shape);
  const Array bias = input({3}, 1, DType::float32);
  const Array out = output(a.shape, DType::float32);
  queue().matmul(out, a, b, {.bias = &bias});
  for (double& number : numbers) number = 2 * number + 3;
  check_equal(out, numbers);
}

bool gradients_repeat(const Shape& shape, DType dtype) {
  const auto drawn = [&](const Shape& sizes) {
    return input(sample(sizes, dtype, 1), sizes, dtype, Layout::channels_last);
  };
  const Array x = drawn(shape);
  const Array weight = drawn({8, shape[1], 3, 3});
  const Array dy = drawn({shape[0], 8, shape[2], shape[3]});
  const auto gradients = [&] {
    const Array dx = output(x.shape, dtype, Layout::channels_last);
    const Array dweight = output(weight.shape, dtype, Layout::channels_last);
    queue().conv_backward_data(dx, dy, weight, {.padding = 1});
    queue().conv_backward_filter(dweight, dy, x, {.padding = 1});
    return std::pair(read(dx), read(dweight));
  };
  return gradients() == gradients();
}

TEST_CASE("a convolution's gradients repeat bit for bit") {
  for (const DType dtype : real_types) {
    for (const Shape& shape : {Shape{8, 1, 12, 12}, Shape{4, 3, 9, 9}, Shape{2, 16, 5, 5}}) {
      CHECK_MESSAGE(gradients_repeat(shape, dtype), dtype, " ", shape);
    }
  }
}

TEST_CASE("a plan that was dropped is built again with the same bits") {
  const PlanLimit limit("1");  // Each of the two gradients' plans then drops the other's.
  for (const DType dtype : real_types) CHECK(gradients_repeat({3, 16, 7, 7}, dtype));
  CHECK(builds_a_plan([] { gradients_repeat({3, 16, 7, 7}, DType::float32); }));
}

}  // namespace lockstep::test::plans_test
