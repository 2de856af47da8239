#include "../../examples/gpt2/model.hpp"
#include "sim/planning.hpp"
#include "sim/simulator/card.hpp"

// The count that docs/performance.md gives. No kernel runs, so the full size is cheap.
namespace lockstep::test::gpt2_test {

TEST_CASE("a step of GPT-2 in bfloat16 takes at most 500 launches and 0.75 of PyTorch's bytes") {
  if (!sim::card().has_bfloat16()) return;
  const planning::OnlyPlanning only_counting;
  const gpt2::Config config{.embd_pdrop = 0, .attn_pdrop = 0, .resid_pdrop = 0};
  DataParallel net(nn::skip_init<gpt2::GPT2<bfloat16>>(config), {.devices = gpus({0})});
  optim::AdamW adamw(net.parameters());
  const auto tokens = zeros<std::int64_t>({16, 1024}, gpu(0));
  for (int step = 0; step < 4; ++step) {
    sim::reset_counters();
    adamw.zero_grad();
    net.run(gpt2::next_token_loss<bfloat16>, tokens, tokens).backward();
    clip_grad_norm(net.parameters(), 1);
    adamw.step();
  }
  INFO("launches: ", sim::counters().launches);
  CHECK(sim::counters().launches <= 500);
  CHECK(double(sim::counters().memory_traffic) <= 0.75 * 81.8e9);  // From bench/torch_traffic.py.
  CHECK(sim::counters().bytes_downloaded == 0);
  CHECK(sim::counters().device_synchronizations == 0);
  CHECK(sim::counters().plans_built == 0);
}

}  // namespace lockstep::test::gpt2_test
