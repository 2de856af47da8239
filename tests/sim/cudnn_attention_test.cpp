#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "ops/attention_support.hpp"
#include "sim/planning.hpp"
#include "sim/simulator/card.hpp"
#include "support/warnings.hpp"

// Each plan takes a second to build, so there are few shapes here.
namespace lockstep::test::cudnn_attention_test {

using Half = Tensor<bfloat16>;
using Runs = std::vector<sim::EngineRun>;

bool accepts(const detail::AttentionInputs& in) {
  return detail::queue_of(gpu(0)).fused().accepts_attention(in);
}

detail::View rows_of(const Shape& shape, DType dtype = DType::bfloat16) {
  return {nullptr, dtype, shape, detail::row_major_strides(shape)};
}

TEST_CASE("attention goes to cuDNN only within its limits") {
  const int major = sim::card().major;
  const auto takes = [](const detail::View& x) { return accepts({x, x, x}); };
  const detail::View x = rows_of({2, 2, 64, 64});
  CHECK(takes(x) == (major >= 8));
  CHECK(takes(rows_of({2, 2, 64, 128})) == (major >= 8));
  CHECK(takes(rows_of({2, 2, 64, 256})) == (major == 9));
  for (const Shape& shape :
       {Shape{2, 2, 64, 264}, Shape{2, 2, 64, 12}, Shape{2, 2, 63, 64}, Shape{0, 2, 64, 64},
        Shape{2, 2, 2, 64, 64}, Shape{64, 64, 8192, 64}}) {
    CHECK_FALSE(takes(rows_of(shape)));
  }
  CHECK_FALSE(takes(rows_of(x.shape, DType::float32)));
  CHECK(takes(rows_of(x.shape, DType::float16)) == (major >= 8));
  for (const Shape& strides : {Shape{16384, 8192, 128, 2}, Shape{16384, 8192, 68, 1},
                               Shape{16384, 4100, 64, 1}, Shape{0, 4096, 64, 1}}) {
    CHECK_FALSE(takes({nullptr, x.dtype, x.shape, strides}));
  }
  alignas(16) bfloat16 memory[5] = {};
  CHECK_FALSE(takes({&memory[4], x.dtype, x.shape, x.strides}));
  CHECK_FALSE(accepts({x, x, rows_of({2, 2, 64, 32})}));
  for (const double scale : {0.0, -1.0}) CHECK_FALSE(accepts({x, x, x, {}, {}, scale}));
  // A token that follows a cache of keys must not build a plan.
  CHECK_FALSE(accepts({rows_of({2, 2, 1, 64}), x, x}));
  CHECK(accepts({x, x, x, {}, detail::Draw{.shift = 0.9}}) == (major == 8 || major == 9));
  CHECK_FALSE(accepts({x, x, x, {}, detail::Draw{.shift = 0}}));
}

TEST_CASE("attention stays tiled where cuDNN would keep more than 2 GiB of scores") {
  if (!sim::card().has_bfloat16()) return;
  const detail::FusedKernels& kernels = detail::queue_of(gpu(0)).fused();
  const detail::View fits = rows_of({1, 1, 32768, 64});
  const detail::View x = rows_of({1, 1, 32769, 64});
  CHECK(kernels.accepts_attention_backward({}, fits, {fits, fits, fits}));
  CHECK(accepts({x, x, x}));
  CHECK_FALSE(accepts({x, x, x, {}, detail::Draw{.shift = 0.9}}));
  CHECK_FALSE(kernels.accepts_attention_backward({}, x, {x, x, x}));
  const AllowNondeterministic atomics;
  CHECK(kernels.accepts_attention_backward({}, x, {x, x, x}));
}

TEST_CASE("a layer of GPT-2 takes one launch each way for its attention") {
  if (!sim::card().has_bfloat16()) return;
  const planning::OnlyPlanning only_planning;
  const Half packed = empty<bfloat16>({16, 1024, 3 * 768}, gpu(1)).requires_grad(true) * 2;
  const Half dy = empty<bfloat16>({16, 1024, 768}, gpu(1));
  std::int64_t forward = 0;
  const auto step = [&] {
    sim::reset_counters();
    // Slices are not joined for a tensor whose own gradient is asked for, so this takes a view.
    std::vector<Half> qkv = chunk(reshape(packed, packed.shape()), 3, -1);
    for (Half& x : qkv) x = transpose(reshape(x, {16, 1024, 12, 64}), 1, 2);
    const Half heads = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.is_causal = true});
    const Half y = reshape(transpose(heads, 1, 2), dy.shape());
    forward = sim::counters().launches;
    grad(y, packed, dy);
  };
  const auto backward_workspace = [&] {
    step();
    const Runs runs = sim::engines_run_by(step);
    CHECK(forward == 1);
    // The gradient of `chunk` is a view of what cuDNN wrote. `grad` then copies its result.
    CHECK(sim::counters().launches - forward == 1 + 1);
    CHECK(sim::counters().plans_built == 0);
    CHECK(sim::counters().bytes_downloaded == 0);
    REQUIRE(runs.size() == 2);
    return runs[1].workspace_bytes;
  };
  constexpr std::size_t scores = std::size_t{16} * 12 * 1024 * 1024;
  CHECK(backward_workspace() / scores == 2);
  const AllowNondeterministic atomics;
  CHECK(backward_workspace() < scores / 2);
}

/// Checks attention against its definition, and returns how many graphs cuDNN has run for it.
std::size_t graphs_for(const Shape& shape) {
  using namespace ops::attention;
  const ops::Reals in = inputs_of(shape, shape, shape);
  const AttentionOptions options{.is_causal = true};
  const ops::Reals expected = passes_of(by_definition, in, options, 7, "cpu");
  return sim::engines_run_by([&] {
           check_all_close(passes_of(computed_in<bfloat16>, in, options, 7, gpu(0)), expected,
                           2e-2);
         })
      .size();
}

void check_warning(const std::string& phrase, const std::function<void()>& action) {
  const std::string warning = warnings_from(action);
  INFO(warning);
  CHECK(warning.find(phrase) != std::string::npos);
}

TEST_CASE("a plan of cuDNN's attention that gives wrong numbers is never used") {
  if (!sim::card().has_bfloat16()) return;
  // With one head, only the very last row of the result is wrong.
  const Shape shape{1, 1, 128, 24};
  check_warning("forward for a query of [1, 1, 128, 24] and a key of [1, 1, 128, 24] gives other",
                [&] {
                  const WithFaults faults({.drops_rows_in_cudnn = true});
                  CHECK(graphs_for(shape) == 1);
                });
  CHECK(graphs_for(shape) == 0);
}

TEST_CASE("cuDNN's attention falls back pass by pass, and near lengths share its plans") {
  if (!sim::card().has_bfloat16()) return;
  const auto forward = [](std::int64_t length) {
    const Half x = ones<bfloat16>({1, 1, length, 8}, gpu(0)).requires_grad(true);
    return std::pair(x, scaled_dot_product_attention(x, x, x, {.is_causal = true}));
  };
  const std::pair<Half, Half> first = forward(128);
  sim::reset_counters();
  for (const std::int64_t length : {64, 65, 127}) {
    CHECK(sim::engines_run_by([&] { forward(length); }).size() == 1);
  }
  CHECK(sim::counters().plans_built == 0);
  sim::drain();

  // A gradient of zero would not show the fault, but the check has numbers of its own.
  check_warning("backward for a query of [1, 1, 128, 8] and a key of [1, 1, 128, 8] gives other",
                [&] {
                  const WithFaults faults({.drops_rows_in_cudnn = true});
                  grad(first.second, first.first, zeros_like(first.second));
                });
  CHECK(graphs_for({1, 1, 128, 8}) == 1);

  check_warning("forward for a query of [1, 1, 100, 8] and a key of [1, 1, 100, 8] does not run",
                [] {
                  const WithFaults faults({.failing_call = "cudnnBackendExecute"});
                  CHECK(graphs_for({1, 1, 100, 8}) == 0);
                });
}

TEST_CASE("attention is tiled if cuDNN's has no room") {
  if (!sim::card().has_bfloat16()) return;
  const Half x = ones<bfloat16>({1, 1, 64, 16}, gpu(0));
  check_warning("has no room in memory", [&] {
    // The first two blocks are the result and its statistics.
    const WithFaults faults({.failing_call = "block", .nth = 3});
    const Half y = scaled_dot_product_attention(x, x, x, {.is_causal = true});
    ops::attention::check_close(cast<double>(y), cast<double>(x), 1e-2);
  });
}

}  // namespace lockstep::test::cudnn_attention_test
