#include <functional>
#include <map>
#include <string>
#include <thread>

#include "io/files.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

namespace lockstep::test::sharded_test {

/// It also covers each rendezvous of the replicas, so it leaves room for a busy machine.
constexpr Seconds timeout{1};

std::vector<std::vector<float>> weights_after(int steps) {
  TinyTraining unbroken(gpus({0, 1}));
  for (int step = 0; step < steps; ++step) unbroken.step();
  return unbroken.weights();
}

/// A sharded run that has taken one step, and has the gradients for its second.
struct Started : TinyTraining {
  Started() : TinyTraining(warmed_up_gpus({0, 1}), timeout, true) {
    step();
    forward().backward();
    wait();
  }

  bool has_taken(int steps) const { return weights() == weights_after(steps); }
};

/// The sizes of the first GPU's collectives, by name.
using Bytes = std::map<std::string, std::size_t>;

Bytes bytes_sent_by(const std::function<void()>& step) {
  Bytes bytes;
  for (const sim::Queued& work : sim::trace(step)) {
    if (work.kind == sim::Queued::Kind::collective && work.gpu == 0) bytes[work.name] += work.bytes;
  }
  return bytes;
}

TEST_CASE("a sharded step sends the bytes of one all-reduce, and the host never waits") {
  DataParallel net(nn::Linear<float>(63, 64), {.devices = gpus({0, 1, 2, 3})});
  optim::AdamW adamw(net.parameters(), {.sharded = true});
  const Tensor<float> x = ones<float>({4, 63}, gpu(0));
  const auto step = [&] {
    adamw.zero_grad();
    for (int pass = 0; pass < 2; ++pass) sum(net(x)).backward();
    clip_grad_norm(net.parameters(), 1);
    adamw.step();
  };
  step();
  for (const Device place : net.devices()) synchronize(place);
  sim::reset_counters();
  // A reduce-scatter and an all-gather each send half of what an all-reduce of their size does. The
  // all-reduces are two skip flags and the norm.
  constexpr std::size_t weights = 64 * 64 * 4;
  const Bytes expected{
      {"ncclReduceScatter", 2 * weights}, {"ncclBroadcast", weights}, {"ncclAllReduce", 4 + 4 + 8}};
  CHECK((bytes_sent_by(step) == expected));
  CHECK(sim::counters().host_waits == 0);
}

TEST_CASE("a scaler adds 8 bytes to a sharded step in float16, and no wait") {
  DataParallel net(nn::Linear<float16>(63, 64), {.devices = gpus({0, 1, 2, 3})});
  optim::AdamW adamw(net.parameters(), {.sharded = true});
  optim::GradScaler scaler({.init_scale = 1 << 18});
  const Tensor<float16> x = ones<float16>({4, 63}, gpu(0));
  const auto step = [&] {
    adamw.zero_grad();
    scaler.scale(sum(net(x))).backward();
    scaler.step(adamw);
    scaler.update();
  };
  step();
  for (const Device place : net.devices()) synchronize(place);
  sim::reset_counters();
  constexpr std::size_t count = 64 * 64;
  const Bytes expected{
      {"ncclReduceScatter", 4 * count}, {"ncclBroadcast", 2 * count}, {"ncclAllReduce", 4 + 8}};
  CHECK((bytes_sent_by(step) == expected));
  CHECK(sim::counters().host_waits == 0);
  CHECK(scaler.get_scale() == 1 << 16);
}

TEST_CASE("sharded steps have the unsharded bits under every schedule, and skip a bad label") {
  for (const sim::Schedule schedule : hostile_schedules()) {
    const WithSchedule order(schedule);
    TinyTraining training(gpus({0, 1}), detail::default_timeout, true);
    for (int step = 0; step < 3; ++step) training.step();
    training.labels = tensor<std::int64_t>({3, 1, 4, 1, 5, 9, 10});
    training.step();
    check_error([&] { training.wait(); }, {"label 10"});
    const bool is_same = training.weights() == weights_after(3);
    CHECK(is_same);
  }
}

TEST_CASE("a reduce-scatter that misses its deadline changes no weight") {
  Started training;
  const Tensor<float> loss = training.forward();
  {
    // The last layers' bucket follows the derivative of the loss's all-reduce.
    const WithFaults faults({.silent_from_collective = 2});
    loss.backward();
    training.adam.step();
    check_error<DeviceError>([&] { training.wait(); }, {"reduce_scatter", "did not end within"});
  }
  training.step();
  CHECK(training.has_taken(2));
}

TEST_CASE("an all-gather that misses its deadline is made up for, in a save and in the next call") {
  const ScratchFolder folder;
  Started training;
  {
    const WithFaults faults({.silent_from_collective = 1});
    training.adam.step();
    training.step();
    check_error<DeviceError>([&] { training.wait(); }, {"all_gather", "did not end within"});
    save_checkpoint(folder / "run", training.net, training.adam);
  }
  training.step();
  CHECK(training.has_taken(3));
  TinyTraining loaded(gpus({0, 1}));
  load_checkpoint(folder / "run", loaded.net, loaded.adam);
  loaded.step();
  const bool is_same = loaded.weights() == training.weights();
  CHECK(is_same);
}

TEST_CASE("weights are refused if only some GPUs took a sharded step, or a write followed it") {
  const ScratchFolder folder;
  for (const bool is_late : {true, false}) {
    Started training;
    save_checkpoint(folder / "run", training.net, training.adam);
    {
      const WithFaults faults({.silent_from_collective = is_late ? 0 : 1});
      if (is_late) sim::launch_endless_kernel(cuda::stream(gpu(1)));
      training.adam.step();
      if (!is_late) training.net.module().head.weight.detach().mul_(0.5);
      const std::jthread ender([is_late] {
        if (is_late) std::this_thread::sleep_for(3 * timeout);
        sim::end_endless_kernels();
      });
      check_error<DeviceError>([&] { training.wait(); }, {"all_gather"});
    }
    check_error([&] { training.forward(); }, {"aborted", "load a checkpoint"});
    check_error([&] { save(folder / "net", training.net); }, {"aborted", "load a checkpoint"});
    load_checkpoint(folder / "run", training.net, training.adam);
    training.step();
    CHECK(training.has_taken(2));
  }
}

}  // namespace lockstep::test::sharded_test
