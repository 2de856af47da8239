#include "sim/training.hpp"

#include <algorithm>
#include <filesystem>

#include "sim/scopes.hpp"

namespace lockstep::test::training_test {

const char* const fashion_mnist = "/usr/share/datasets/fashion-mnist";

/// The largest difference, as a share of the largest value.
double relative_gap(const AnyTensor& actual, const AnyTensor& expected) {
  const NoGrad only_reading;
  const auto widened = [](const AnyTensor& x) { return empty<double>(x.shape()).copy_(x); };
  return (max(abs(widened(actual) - widened(expected))) / max(abs(widened(expected)))).item();
}

template <class T>
void check_quickstart(const data::LabelledImages& images, double tolerance) {
  manual_seed(0);
  FashionNet<T> on_cpu;
  DataParallel on_gpus(clone(on_cpu), {.devices = gpus({0, 1, 2, 3})});
  optim::SGD cpu_sgd(on_cpu.parameters(), {.lr = 0.02, .momentum = 0.9});
  optim::SGD gpu_sgd(on_gpus.parameters(), {.lr = 0.02, .momentum = 0.9});
  const std::vector<sim::Schedule> schedules = hostile_schedules();
  auto schedule = schedules.begin();
  for (auto [pixels, labels] : data::Loader(images, {.batch_size = 10})) {
    const WithSchedule order(*schedule);
    cpu_sgd.zero_grad();
    gpu_sgd.zero_grad();
    const auto expected = fashion_loss(on_cpu, pixels, labels);
    const auto actual = on_gpus.run(fashion_loss, pixels, labels);
    expected.backward();
    actual.backward();
    cpu_sgd.step();
    gpu_sgd.step();
    CHECK(relative_gap(actual, expected) < tolerance);
    if (++schedule == schedules.end()) break;
  }
  for (std::size_t rank = 0; rank < 4; ++rank) {
    const auto check_all = [&](const auto& actual, const auto& expected) {
      for (std::size_t i = 0; i < expected.size(); ++i) {
        INFO("replica ", rank, ", tensor ", i);
        CHECK(relative_gap(actual[i], expected[i]) < tolerance);
      }
    };
    check_all(on_gpus.replica(rank).parameters(), on_cpu.parameters());
    check_all(on_gpus.replica(rank).buffers(), on_cpu.buffers());
  }
}

TEST_CASE("the quickstart's network learns from Fashion-MNIST on four GPUs as on the CPU" *
          doctest::skip(!std::filesystem::exists(fashion_mnist))) {
  const data::LabelledImages images = data::read_mnist(fashion_mnist, data::Split::test);
  check_quickstart<float>(images, 1e-4);
  check_quickstart<double>(images, 1e-10);
}

TEST_CASE("a steady step allocates, frees and plans nothing, and waits for no GPU") {
  for (const std::vector<Device>& list : {gpus({0}), gpus({0, 1, 2, 3})}) {
    INFO(list.size(), " GPUs");
    TinyTraining training(list);
    for (int step = 0; step < 2; ++step) training.step();
    training.wait();
    sim::reset_counters();
    training.step();
    CHECK(sim::counters().host_waits == 0);
    for (int step = 0; step < 8; ++step) training.step();
    const sim::Counters counters = sim::counters();
    CHECK(counters.raw_allocations == 0);
    CHECK(counters.raw_frees == 0);
    CHECK(counters.device_synchronizations == 0);
    CHECK(counters.plans_built == 0);
    CHECK(counters.bytes_downloaded == 0);
    CHECK((counters.collectives == 0) == (list.size() == 1));
  }
}

TEST_CASE("master weights and copies of running statistics make the host wait for no GPU") {
  DataParallel net(nn::BatchNorm1d<bfloat16>(2), {.devices = gpus({0, 1})});
  optim::SGD sgd({net.module().weight});
  const optim::SGD skipping({net.module().bias}, {.skip_nonfinite = true});
  const Tensor<bfloat16> x = randn<bfloat16>({4, 2}, net.devices().front());
  const auto step = [&] {
    net.zero_grad();
    net.run([](auto& m, const auto& rows) { return batch_sum(m(rows)); }, x).backward();
    sgd.step();
    net.parameters().front() = clamp(net.module().weight.detach(), 0, 2);
  };
  for (int i = 0; i < 3; ++i) step();
  for (const Device gpu : net.devices()) synchronize(gpu);
  sim::reset_counters();
  step();
  CHECK(sim::counters().host_waits == 0);
  CHECK(sim::counters().bytes_downloaded == 0);
  CHECK(sim::counters().raw_allocations == 0);
}

TEST_CASE("nine tenths of the gradients are being summed before backward's last convolution") {
  DataParallel net(FashionNet<float>{}, {.devices = gpus({0, 1, 2, 3}), .bucket_bytes = 1U << 20U});
  const WithFaults only_tracing({.skips_kernels = true});
  std::vector<sim::Queued> queued;
  for (int step = 0; step < 2; ++step) {
    net.zero_grad();
    const auto loss =
        net.run(fashion_loss, zeros<std::uint8_t>({4, 1, 28, 28}), zeros<std::int64_t>({4}));
    queued = sim::trace([&] { loss.backward(); });
  }
  std::size_t gradient_bytes = 0;
  for (const auto& parameter : net.parameters()) {
    gradient_bytes += parameter.numel() * sizeof(float);
  }

  for (int index = 0; index < 4; ++index) {
    std::size_t reduced = 0;
    std::size_t overlapped = 0;
    for (const sim::Queued& work : queued) {
      if (work.gpu != index) continue;
      if (work.name == "cudnnBackendExecute") overlapped = reduced;
      if (work.kind != sim::Queued::Kind::collective) continue;
      CHECK(work.stream != cuda::stream(gpu(index)));
      reduced += work.bytes;
    }
    CHECK(reduced >= gradient_bytes);
    CHECK(overlapped >= gradient_bytes * 9 / 10);
  }
}

TEST_CASE("training gives the same bits in every schedule") {
  std::vector<std::vector<float>> first;
  for (const sim::Schedule schedule : hostile_schedules()) {
    const WithSchedule order(schedule);
    TinyTraining training(gpus({0, 1, 2}));
    for (int step = 0; step < 3; ++step) training.step();
    if (first.empty()) first = training.weights();
    const bool is_same = training.weights() == first;
    CHECK(is_same);
  }
}

}  // namespace lockstep::test::training_test
