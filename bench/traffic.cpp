// lockstep's side of bench/traffic.sh. It runs a step of `gpt2` or `resnet50` on a simulated GPU,
// as bench/steps.cpp would on a real one, and prints the bytes and the name of each launch and
// copy.
#include <cstdint>
#include <functional>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <string>

#include "gpt2/model.hpp"
#include "sim/simulator/choices.hpp"
#include "sim/simulator/control.hpp"
#include "support/resnet.hpp"

namespace ls = lockstep;

namespace {

using T = ls::bfloat16;

constexpr ls::Device gpu{ls::DeviceKind::cuda, 0};

void print_steady_step(const std::function<void()>& step) {
  // The first steps make the plans and the optimizer's state.
  for (int i = 0; i < 2; ++i) step();
  for (const ls::sim::Queued& work : ls::sim::trace(step)) {
    if (!work.memory_traffic) {
      throw ls::Error(work.name +
                      " cannot be counted; give it a rule in tests/sim/kernel_traffic.hpp");
    }
    std::cout << *work.memory_traffic << ' ' << work.name << '\n';
  }
}

void count_gpt2() {
  const gpt2::Config config{.embd_pdrop = 0, .attn_pdrop = 0, .resid_pdrop = 0};
  ls::DataParallel net(ls::nn::skip_init<gpt2::GPT2<T>>(config), {.devices = {gpu}});
  ls::optim::AdamW adamw(net.parameters());
  const auto tokens = ls::zeros<std::int64_t>({16, 1024}, gpu);
  print_steady_step([&] {
    adamw.zero_grad();
    net.run(gpt2::next_token_loss<T>, tokens, tokens).backward();
    ls::clip_grad_norm(net.parameters(), 1);
    adamw.step();
  });
}

void count_resnet50() {
  ls::DataParallel net(example::resnet50<T>(), {.devices = {gpu}});
  ls::optim::SGD sgd(net.parameters(), {.lr = 0.001, .momentum = 0.9});
  const auto images = ls::zeros<T>({256, 3, 224, 224}, gpu);
  const auto labels = ls::zeros<std::int64_t>({256}, gpu);
  const auto loss_of = [](auto& m, const auto& x, const auto& y) {
    return ls::cross_entropy(m(x), y);
  };
  print_steady_step([&] {
    sgd.zero_grad();
    net.run(loss_of, images, labels).backward();
    sgd.step();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string network = argc == 2 ? argv[1] : "";
  if (network != "gpt2" && network != "resnet50") throw ls::Error("give gpt2 or resnet50");
  ls::sim::set_faults({.skips_kernels = true});
  const ls::sim::AddressesOnly no_memory;
  const ls::AllowNondeterministic any_engine;
  network == "gpt2" ? count_gpt2() : count_resnet50();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
