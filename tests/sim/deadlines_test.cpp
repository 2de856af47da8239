#include <cuda_runtime.h>

#include <thread>

#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

// Collectives that do not end, after which the process can go on. hangs_test.cpp has the others.
namespace lockstep::test::deadlines_test {

using namespace arrays;

/// Starts a communicator at leisure, and then gives its collectives little time.
Ring hasty_ring(std::initializer_list<int> indices) {
  Ring ring{gpus(indices)};
  ring.all_reduce(1);
  synchronize(ring.members[0]);
  ring.timeout = Seconds(0.1);
  return ring;
}

/// Each instance is a kernel that no GPU has loaded yet.
template <int>
__global__ void new_kernel() {}

void launch(void (*kernel)(), Device device) {
  const cudaLaunchConfig_t config{1, 1, 0, lockstep::cuda::stream(device), nullptr, 0};
  REQUIRE(cudaSetDevice(device.index()) == cudaSuccess);
  REQUIRE(cudaLaunchKernelEx(&config, kernel) == cudaSuccess);
}

TEST_CASE("a collective that never ends is aborted on time, though nobody waits for it") {
  in_both_nccl_modes([] {
    Ring ring = hasty_ring({0, 1});
    const WithFaults faults({.silent_from_collective = 1});
    ring.all_reduce(1);
    CHECK(eventually([&] { return ring.communicator->is_broken(); }));
    check_error<DeviceError>([] { synchronize(gpu(1)); },
                             {"all_reduce among cuda:0, cuda:1", "0.1 s", "every rank arrived"});
    CHECK_NOTHROW(synchronize(gpu(0)));
  });
}

TEST_CASE("the ranks that a long kernel keeps from a collective are named") {
  in_both_nccl_modes([] {
    Ring ring = hasty_ring({2, 0, 1});
    sim::launch_endless_kernel(lockstep::cuda::stream(gpu(0)));
    ring.all_reduce(1);
    const std::jthread ender([&] {
      eventually([&] { return ring.communicator->is_broken(); });
      sim::end_endless_kernels();
    });
    check_error<DeviceError>([] { synchronize(gpu(1)); },
                             {"all_reduce", ": rank 1 (cuda:0) did not arrive;"});
  });
}

TEST_CASE("a thread that a first launch holds behind a stuck collective gets the error") {
  Ring ring = hasty_ring({0, 1});
  const WithFaults faults({.silent_from_collective = 1});
  ring.all_reduce(1);
  launch(new_kernel<0>, gpu(1));
  check_error<DeviceError>([] { synchronize(gpu(1)); },
                           {"all_reduce", "rank 1 (cuda:1) does not answer"});
}

TEST_CASE("a replica that a CUDA call holds behind a stuck collective gives its error") {
  const std::function<void(Device)> holds_thread[] = {
      [](Device device) { launch(new_kernel<1>, device); },
      [](Device device) { empty_array(100'000'000, DType::uint8, device); }};
  for (const auto& hold : holds_thread) {
    TinyTraining training(warmed_up_gpus({0, 1}), Seconds(1));
    training.step();
    training.wait();
    const auto before = training.weights();
    {
      const WithFaults faults({.silent_from_collective = 1});
      const auto forward = [&hold](TinyNet& net, const auto& pixels, const auto& labels) {
        const Tensor<float> logits = net(pixels);
        if (logits.device() == gpu(1)) hold(gpu(1));
        return cross_entropy(logits, labels);
      };
      check_error<DeviceError>(
          [&] { training.net.run(forward, training.pixels, training.labels).item(); },
          {"all_reduce among cuda:0, cuda:1", "within 1 s"});
    }
    training.step();
    const bool has_learned = training.weights() != before;
    CHECK(has_learned);
  }
}

TEST_CASE("communicators that share a GPU are aborted together, and others are left alone") {
  in_both_nccl_modes([] {
    Ring first = hasty_ring({0, 1});
    Ring second = hasty_ring({1, 2});
    Ring apart{gpus({3})};
    second.timeout = default_timeout;
    {
      const WithFaults faults({.silent_from_collective = 1});
      first.all_reduce(1);
      second.all_reduce(1);
      check_error<DeviceError>([] { synchronize(gpu(2)); }, {"among cuda:0, cuda:1", "0.1 s"});
    }
    CHECK(first.communicator->is_broken());
    CHECK(second.communicator->is_broken());
    apart.all_reduce(4);
    CHECK(holds(apart.buffers[0], 4));
  });
}

TEST_CASE("collectives alone time out before NCCL's queue is full") {
  Ring ring = hasty_ring({0, 1});
  ring.timeout = Seconds(1);
  const std::vector<View> views(ring.buffers.begin(), ring.buffers.end());
  const WithFaults faults({.silent_from_collective = 1});
  check_error<DeviceError>(
      [&] {
        for (int i = 0; i < 1000; ++i) {
          ring.communicator->all_reduce(views, Overlap::no, ring.timeout);
        }
      },
      {"did not end within"});
}

TEST_CASE("a collective that has ended does not time out, though nobody waits for it") {
  Ring ring = hasty_ring({0, 1});
  ring.all_reduce(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  CHECK(holds(ring.buffers[1], 4));
  CHECK_FALSE(ring.communicator->is_broken());
}

TEST_CASE("a collective that has ended does not time out, though its GPU answers only at times") {
  Ring ring = hasty_ring({0, 1});
  ring.timeout = Seconds(6);
  const auto start = std::chrono::steady_clock::now();
  ring.all_reduce(2);
  // A first launch behind a running kernel holds the context's lock until that kernel ends.
  const auto hold_context_until = [&](Seconds end, void (*kernel)()) {
    sim::launch_endless_kernel(lockstep::cuda::stream(gpu(0)));
    const std::jthread ender([&] {
      std::this_thread::sleep_until(start + end);
      sim::end_endless_kernels();
    });
    launch(kernel, gpu(0));
  };
  // The watchdog waits a second for an answer. It gets none at half time, nor at the deadline.
  hold_context_until(Seconds(4.2), new_kernel<2>);
  std::this_thread::sleep_until(start + Seconds(5.7));
  hold_context_until(Seconds(7.3), new_kernel<3>);
  CHECK_FALSE(ring.communicator->is_broken());
  CHECK(holds(ring.buffers[1], 4));
}

TEST_CASE("a steady collective starts no thread, unless non-blocking NCCL is asked for") {
  const auto threads_of_a_collective = [] {
    Ring ring = hasty_ring({0, 1});
    ring.timeout = default_timeout;
    sim::reset_counters();
    for (const sim::Queued& work : sim::trace([&] { ring.all_reduce(1); })) {
      CHECK(work.thread == std::this_thread::get_id());
    }
    CHECK(holds(ring.buffers[0], 2));
    return sim::counters().nccl_threads;
  };
  CHECK(threads_of_a_collective() == 0);
  const WithVariable mode("NCCL_COMM_BLOCKING", "0");
  CHECK(threads_of_a_collective() == 1);
}

TEST_CASE("blocking launches are refused at once with two GPUs, and work with one") {
  const WithVariable blocking("CUDA_LAUNCH_BLOCKING", "1");
  check_error<DeviceError>([] { const Ring ring{gpus({0, 1})}; },
                           {"CUDA_LAUNCH_BLOCKING=1", "one GPU", "a process for each"});
  Ring alone{gpus({2})};
  alone.all_reduce(3);
  CHECK(holds(alone.buffers[0], 3));
}

}  // namespace lockstep::test::deadlines_test
