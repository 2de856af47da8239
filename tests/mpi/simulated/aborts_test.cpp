#include <doctest.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "lockstep/mpi.hpp"
#include "mpi/broken_groups.hpp"
#include "sim/simulator/control.hpp"
#include "support/errors.hpp"

// Two processes with a simulated GPU each, where the second one's GPU is held up. Each case breaks
// a group, and so is skipped unless launch.sh asks for it.
namespace lockstep::test::processes::aborts {

constexpr Seconds hasty{1};
constexpr Seconds patient{100};

struct Training {
  /// The timeouts are those of the two processes.
  Training(Seconds first, Seconds second, bool sharded = false)
      : net(wrapped(is_first() ? first : second)),
        sgd(net.parameters(), {.lr = 1, .sharded = sharded}) {
    finalize_at_exit();
    forward().backward();
    sgd.step();
    before = weights();
  }

  bool is_first() const { return group.rank() == 0; }

  DataParallel<nn::Linear<float>> wrapped(Seconds timeout) const {
    nn::Linear<float> layer(3, 2);
    layer.to(gpu);
    MPI_Barrier(MPI_COMM_WORLD);
    return DataParallel(layer, {.devices = {gpu}, .timeout = timeout, .group = group});
  }

  Tensor<float> forward() {
    sgd.zero_grad();
    return net.run([](auto& layer, const auto& x) { return batch_sum(layer(x)); }, rows);
  }

  /// Both hosts get through it, and the first GPU is left waiting for the gradients' sum.
  void step_behind_endless_kernel() {
    const Tensor<float> loss = forward();
    synchronize(gpu);
    if (!is_first()) sim::launch_endless_kernel(cuda::stream(gpu));
    loss.backward();
    sgd.step();
  }

  std::vector<float> weights() const { return net.module().weight.to_vector(); }

  mpi::Group group;
  Device gpu{DeviceKind::cuda, group.rank()};
  DataParallel<nn::Linear<float>> net;
  optim::SGD sgd;
  Tensor<float> rows = ones<float>({2, 3}, gpu);
  std::vector<float> before;
};

TEST_CASE("aborts: a process that ends a sum on stale data neither steps nor saves" *
          doctest::skip()) {
  Training training(patient, hasty);
  const std::string path = std::getenv("LOCKSTEP_TEST_FOLDER") + std::string("/net.safetensors");
  training.step_behind_endless_kernel();
  if (training.is_first()) {
    CHECK_NOTHROW(synchronize(training.gpu));
    CHECK(training.weights() == training.before);
    check_error([&] { save(path, training.net); },
                {"process 1 reports", "all_reduce", "rank 1 (cuda:1) did not arrive"});
  } else {
    const std::jthread ender([] {
      std::this_thread::sleep_for(3 * hasty);
      sim::end_endless_kernels();
    });
    check_error<DeviceError>([&] { synchronize(training.gpu); },
                             {"all_reduce", "rank 1 (cuda:1) did not arrive", "restart"});
    CHECK(training.weights() == training.before);
    check_error([&] { save(path, training.net); }, {"did not arrive"});
  }
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK_FALSE(std::filesystem::exists(path));
}

TEST_CASE("aborts: a sharded step whose all-gather one process misses is never saved" *
          doctest::skip()) {
  Training training(patient, hasty, true);
  const std::string path = std::getenv("LOCKSTEP_TEST_FOLDER") + std::string("/net.safetensors");
  training.forward().backward();
  synchronize(training.gpu);
  if (!training.is_first()) sim::launch_endless_kernel(cuda::stream(training.gpu));
  training.sgd.step();
  const std::jthread ender([] {
    std::this_thread::sleep_for(3 * hasty);
    sim::end_endless_kernels();
  });
  check_error([&] { save_checkpoint(path, training.net, training.sgd); },
              {"all_gather", "rank 1 (cuda:1) did not arrive"});
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK_FALSE(std::filesystem::exists(path));
}

/// The second process says nothing until the first has run `check`.
void check_with_silent_peer(Training& training, const std::function<void()>& check) {
  training.step_behind_endless_kernel();
  if (training.is_first()) check();
  MPI_Barrier(MPI_COMM_WORLD);
  sim::end_endless_kernels();
  CHECK(training.weights() == training.before);
  // The first call may still receive the message that the other process left when it gave up.
  CHECK_THROWS_AS(training.forward(), Error);
  CHECK_THROWS_AS(training.forward(), DeviceError);
}

TEST_CASE("aborts: a wait for the GPU names the process that does not answer" * doctest::skip()) {
  Training training(hasty, patient);
  check_with_silent_peer(training, [&] {
    check_error<DeviceError>([&] { synchronize(training.gpu); },
                             {"all_reduce", "within 1 s", "process 1 did not answer"});
  });
}

TEST_CASE("aborts: a timeout in MPI releases the GPU at once" * doctest::skip()) {
  Training training(patient, patient);
  auto other = training.wrapped(hasty);
  check_with_silent_peer(training, [&] {
    check_error<DeviceError>([&] { other(training.rows); },
                             {"a call of wrapper 2", "process 1 did not answer"});
    // NCCL's own deadline, 99 s later, would give another message.
    check_error<DeviceError>([&] { synchronize(training.gpu); }, {"mpi: timed out"});
  });
}

TEST_CASE("aborts: leaving the group does not swallow the last step's error" * doctest::skip()) {
  auto training = std::make_unique<Training>(hasty, patient);
  if (!training->is_first()) return check_with_silent_peer(*training, [] {});
  const Device gpu = training->gpu;
  training->step_behind_endless_kernel();
  std::this_thread::sleep_for(2 * hasty);
  training.reset();
  check_error<DeviceError>([&] { synchronize(gpu); }, {"all_reduce", "process 1 did not answer"});
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_CASE("aborts: clipping that fails in one process takes no wrong sharded step" *
          doctest::skip()) {
  Training training(patient, patient, true);
  int refusals = 0;
  for (int nth = 1; nth <= 8; ++nth) {
    CAPTURE(nth);
    float expected = training.weights().front();
    training.forward().backward();
    if (training.is_first()) sim::set_faults({.failing_call = "block", .nth = nth});
    for (int attempt = 0; attempt < 2; ++attempt) {
      try {
        clip_grad_norm(training.net.parameters(), 0.01);
        break;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the step says what came of it.
      }
    }
    sim::set_faults({});
    try {
      training.sgd.step();
      expected -= 0.01F / std::sqrt(8.0F);  // All eight gradients are equal.
    } catch (const Error&) {
      ++refusals;
    }
    CHECK(std::abs(training.weights().front() - expected) < 1e-5);
  }
  CHECK(refusals > 0);
}

TEST_CASE("two processes share a card if NCCL takes them for two hosts" * doctest::skip()) {
  const mpi::Group group;
  setenv("NCCL_HOSTID", std::to_string(group.rank()).c_str(), 1);
  DataParallel net(nn::Linear<float>(1, 1), {.devices = devices("cuda:0"), .group = group});
  const auto total = [](auto&, const Tensor<float>& x) { return batch_sum(x); };
  CHECK(net.run(total, full<float>({2}, 1 + group.rank())).item() == 6);
}

}  // namespace lockstep::test::processes::aborts
