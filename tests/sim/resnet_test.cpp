#include "../../examples/support/resnet.hpp"

#include <algorithm>
#include <string_view>

#include "sim/scopes.hpp"
#include "sim/simulator/card.hpp"
#include "sim/training.hpp"

// The counts that docs/performance.md gives. No kernel runs, so ResNet-50 is cheap.
namespace lockstep::test::resnet_test {

constexpr int convolutions = 53;
constexpr int norms = 53;
constexpr std::size_t gradient_bytes = 25'557'032 * sizeof(float);

struct SteadyStep {
  std::vector<sim::Queued> forward;
  std::vector<sim::Queued> backward;
  std::vector<sim::Queued> update;
  sim::Counters counters;
};

template <class T>
SteadyStep steady_step(const std::vector<Device>& list) {
  empty_cache();
  const WithFaults only_counting({.skips_kernels = true});
  DataParallel net(example::resnet50<T>(), {.devices = list});
  optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
  const auto images = zeros<T>({4, 3, 64, 64}, list[0]);
  const auto labels = zeros<std::int64_t>({4}, list[0]);
  const auto on_first_gpu = [](const std::function<void()>& action) {
    std::vector<sim::Queued> queued = sim::trace(action);
    std::erase_if(queued, [](const sim::Queued& work) { return work.gpu != 0; });
    return queued;
  };
  SteadyStep last;
  for (int step = 0; step < 5; ++step) {
    sim::reset_counters();
    sgd.zero_grad();
    Tensor<float> loss;
    last.forward = on_first_gpu([&] { loss = net.run(fashion_loss, images, labels); });
    last.backward = on_first_gpu([&] { loss.backward(); });
    last.update = on_first_gpu([&] { sgd.step(); });
    last.counters = sim::counters();
  }
  CHECK(last.counters.raw_allocations == 0);
  CHECK(last.counters.raw_frees == 0);
  CHECK(last.counters.device_synchronizations == 0);
  CHECK(last.counters.bytes_downloaded == 0);
  CHECK(last.counters.plans_built == 0);
  return last;
}

std::int64_t count(const std::vector<sim::Queued>& queued, std::string_view name) {
  return std::ranges::count_if(
      queued, [&](const sim::Queued& work) { return work.name.find(name) != std::string::npos; });
}

/// A card without bfloat16 copies the operands of each convolution and of the classifier to float,
/// and the result back. Forward is one such pass, with the classifier's bias, and backward two.
template <class T>
int widening_copies(int passes) {
  const bool widens = std::is_same_v<T, bfloat16> && !sim::card().has_bfloat16();
  return widens ? passes * 3 * (convolutions + 1) + 1 : 0;
}

/// Beside a few for the ends of the network: the images' layout, the pooling and the loss. cuDNN
/// gives a bfloat16 weight's gradient in bfloat16, and a copy widens it.
template <class T>
void check_copies(const SteadyStep& step) {
  CHECK(count(step.forward, "TransposeBody") + count(step.backward, "TransposeBody") == 0);
  CHECK(count(step.forward, "CopyBody") <= 3 + widening_copies<T>(1));
  CHECK(count(step.backward, "CopyBody") <=
        3 + (std::is_same_v<T, float> ? 0 : convolutions) + widening_copies<T>(2));
}

TEST_CASE_TEMPLATE("a step of ResNet-50 on one GPU takes at most 600 launches", T, float,
                   bfloat16) {
  const SteadyStep step = steady_step<T>(gpus({0}));
  INFO("launches: ", step.counters.launches);
  CHECK(step.counters.launches <= 600 + widening_copies<T>(3));
  CHECK(step.counters.collectives == 0);
  check_copies<T>(step);
}

TEST_CASE_TEMPLATE("ResNet-50 on two GPUs sums its gradients while backward runs", T, float,
                   bfloat16) {
  const SteadyStep step = steady_step<T>(gpus({0, 1}));
  INFO("launches: ", step.counters.launches);
  constexpr std::size_t least_bucket = 100'000;  // More than any batch norm exchanges.
  int buckets = 0;
  std::size_t reduced = 0;
  std::size_t before_last_convolution = 0;
  for (const sim::Queued& work : step.backward) {
    if (work.name == "cudnnBackendExecute") before_last_convolution = reduced;
    if (work.kind != sim::Queued::Kind::collective || work.bytes < least_bucket) continue;
    ++buckets;
    reduced += work.bytes;
  }
  CHECK(reduced >= gradient_bytes);
  CHECK(before_last_convolution >= reduced * 9 / 10);
  CHECK(count(step.forward, "nccl") == norms + 1);             // And the loss.
  CHECK(count(step.backward, "nccl") == norms + buckets + 2);  // And the loss, and the faults.
  CHECK(count(step.update, "nccl") == 0);
  CHECK(count(step.update, "UpdateBody") <= buckets);
  check_copies<T>(step);
}

}  // namespace lockstep::test::resnet_test
