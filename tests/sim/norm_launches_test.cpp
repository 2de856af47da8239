#include <algorithm>
#include <functional>

#include "lockstep/lockstep.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "sim/simulator/card.hpp"

namespace lockstep::test::norm_launches_test {

struct Launches {
  std::vector<sim::Queued> forward;
  std::vector<sim::Queued> backward;
};

/// Counts the launches of a whole step of `layer`, less those of the same step without it.
template <class Layer, class T>
void check_launches(Layer layer, const Tensor<T>& input, std::size_t forward,
                    std::size_t backward) {
  const WithFaults only_counting({.skips_kernels = true});
  DataParallel net(std::move(layer), {.devices = gpus({0})});
  const auto step = [&](bool uses_layer) {
    net.zero_grad();
    const Tensor<T> x = input.detach().requires_grad(true);
    Tensor<T> loss;
    Launches all;
    all.forward = sim::trace([&] {
      loss = net.run(
          [&](Layer& m, const Tensor<T>& v) { return batch_sum(tanh(uses_layer ? m(v) : v)); }, x);
    });
    all.backward = sim::trace([&] { loss.backward(); });
    return all;
  };
  step(true);
  const Launches with = step(true);
  const Launches without = step(false);
  CHECK(with.forward.size() - without.forward.size() == forward);
  CHECK(with.backward.size() - without.backward.size() == backward);
  // Two blocks on each multiprocessor fill a small card.
  const int least_blocks = std::min(100, 2 * sim::card().multiprocessors);
  for (const auto* launches : {&with.forward, &with.backward}) {
    for (const sim::Queued& work : *launches) {
      const bool is_large = work.name.find("RowNorm") != std::string::npos ||
                            work.name.find("SumsBody") != std::string::npos;
      if (is_large)
        CHECK_MESSAGE(work.blocks >= least_blocks, work.name, " has ", work.blocks, " blocks");
    }
  }
}

TEST_CASE_TEMPLATE("a layer norm or RMS norm takes one launch forward and two backward", T, float,
                   bfloat16) {
  const Tensor<T> x = zeros<T>({8, 256, 768}, gpu(0));
  check_launches(nn::LayerNorm<T>(768), x, 1, 2);
  check_launches(nn::LayerNorm<T>(768), transpose(x, 0, 1), 1, 2);
  check_launches(nn::LayerNorm<T>(768, {.elementwise_affine = false}), x, 1, 1);
  check_launches(nn::RMSNorm<T>(768), x, 1, 2);
}

TEST_CASE_TEMPLATE("a group norm takes three launches forward and four backward in either layout",
                   T, float, bfloat16) {
  const Tensor<T> x = zeros<T>({2, 96, 96, 96}, gpu(0));
  check_launches(nn::GroupNorm<T>(8, 96), x, 3, 4);
  check_launches(nn::GroupNorm<T>(8, 96), permute(x, {0, 3, 1, 2}), 3, 4);
}

}  // namespace lockstep::test::norm_launches_test
