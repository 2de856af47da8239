#include <functional>
#include <string_view>

#include "../../examples/gpt2/model.hpp"
#include "../../examples/support/resnet.hpp"
#include "sim/planning.hpp"
#include "sim/simulator/card.hpp"

// The rule by which bench/traffic.sh counts, and the passes over memory that fusing saves.
namespace lockstep::test::traffic_test {

/// Returns the bytes that a second call of `action` moves in the launches with `part` in their
/// name.
std::int64_t traffic(const std::function<void()>& action, std::string_view part = "") {
  action();
  std::int64_t total = 0;
  for (const sim::Queued& work : sim::trace(action)) {
    REQUIRE_MESSAGE(work.memory_traffic.has_value(), work.name);
    if (work.name.find(part) != std::string::npos) total += work.memory_traffic.value_or(0);
  }
  return total;
}

TEST_CASE("a launch's traffic is each array that it reads and each that it writes, once") {
  const planning::OnlyPlanning only_counting;
  const auto x = zeros<float>({50, 30}, gpu(0));
  const auto row = zeros<float>({30}, gpu(0));
  const auto three = zeros<std::int64_t>({3}, gpu(0));
  CHECK(traffic([&] { zeros<float>({7}, gpu(0)); }) == 4 * 7);
  CHECK(traffic([&] { static_cast<void>(x + row); }) == 4 * (1500 + 30 + 1500));
  CHECK(traffic([&] { static_cast<void>(narrow(x, 1, 2, 9) > 0); }) == (4 + 1) * 450);
  CHECK(traffic([&] { cast<bfloat16>(x); }) == (4 + 2) * 1500);
  CHECK(traffic([&] { transpose(x, 0, 1).contiguous(); }) == 4 * 3000);
  CHECK(traffic([&] { sum(x, 0); }) == 4 * (1500 + 30));
  CHECK(traffic([&] { embedding(three, x); }) == 8 * 3 + 4 * 2 * 90);
  CHECK(traffic([&] { linear(x, narrow(x, 0, 0, 30), row); }) == 4 * (1500 + 900 + 30 + 1500));
  const planning::Convolution conv({8, 16, 10, 3}, 2, DType::float32);
  for (const planning::Pass pass : planning::plain_passes) {
    CHECK(traffic([&] { conv.run(pass); }) == 4 * (2 * 8 * 100 + 16 * 8 * 9 + 2 * 16 * 100));
  }
}

TEST_CASE("the batch norms of residual blocks read a mask, and add the shortcuts' gradients") {
  if (!sim::card().has_bfloat16()) return;
  const planning::OnlyPlanning only_counting;
  example::BasicBlock<bfloat16> block(64, 64, 1);
  block.to(gpu(0));
  const auto x = permute(zeros<bfloat16>({16, 32, 32, 64}, gpu(0)), {0, 3, 1, 2});
  const auto step = [&] {
    block.zero_grad();
    block(block(x)).backward(x);
  };
  // An inner norm makes 3 passes forward and 5 backward. The last makes 4 and 6, and the one
  // between the blocks 4 and 7. Of the mask there are 3, 3, 3 and 2, each a sixteenth.
  const double passes = double(traffic(step, "Norm")) / double(2 * x.numel());
  CHECK(passes == doctest::Approx(8 + 8 + 10 + 11 + 11 / 16.0).epsilon(0.001));
  CHECK(traffic(step, "MapBody<lockstep::bfloat16") == 0);
}

TEST_CASE("a transformer's block neither joins nor adds gradients in a launch of its own") {
  if (!sim::card().has_bfloat16()) return;
  const planning::OnlyPlanning only_counting;
  gpt2::Block<bfloat16> block({.n_embd = 128, .n_head = 2, .attn_pdrop = 0, .resid_pdrop = 0});
  block.to(gpu(0));
  const auto x = zeros<bfloat16>({2, 128, 128}, gpu(0)).requires_grad(true);
  const auto step = [&] { grad(block(x * 2, nullptr), x, x.detach()); };
  // The scaling makes 2 passes each way, and each residual addition 3. GELU makes 2 and 3 over
  // four times the width.
  CHECK(traffic(step, "MapBody") == (2 * 2 + 2 * 3 + 4 * 5) * 2 * x.numel());
}

}  // namespace lockstep::test::traffic_test
