#include <cuda_runtime.h>

#include <thread>

#include "lockstep/backend/cuda/heartbeat.hpp"
#include "lockstep/backend/hang.hpp"
#include "sim/child.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"

// Failures that the process cannot recover from. Each needs a process of its own.
namespace lockstep::test::hangs_test {

using namespace arrays;

const char* const short_grace = "LOCKSTEP_ABORT_GRACE=1";
const char* const verdict = "lockstep: this process cannot use its GPUs again: ";

/// Its next collective of five numbers is no longer a first one, and has little time.
Ring used_ring() {
  Ring ring{gpus({0, 1})};
  ring.all_reduce(1);
  synchronize(gpu(0));
  ring.timeout = Seconds(0.1);
  return ring;
}

void wait_behind_endless_kernel() {
  Ring ring = used_ring();
  sim::launch_endless_kernel(lockstep::cuda::stream(gpu(1)));
  ring.all_reduce(1);
  attempt("the wait", [] { synchronize(gpu(0)); });
}

TEST_CASE("a kernel that never ends gives an error, and then ends a process that lingers") {
  in_new_process({short_grace},
                 [] {
                   wait_behind_endless_kernel();
                   attempt("more work", [] { floats(1, 0, gpu(0)); });
                   pause();
                 })
      .check(1, {verdict, "the wait threw this process cannot", "all_reduce among cuda:0, cuda:1",
                 "rank 1 (cuda:1) did not arrive", "within 1 s", "more work threw"});
}

TEST_CASE("a process whose abort blocks cannot exit as if all were well") {
  in_new_process({short_grace}, [] {
    Ring ring = used_ring();
    sim::set_faults({.blocking_call = "ncclCommAbort", .silent_from_collective = 1});
    ring.all_reduce(1);
    attempt("the wait", [] { synchronize(gpu(0)); });
  }).check(1, {verdict, "the wait threw", "all_reduce", "NCCL's abort did not return"});
}

TEST_CASE("a process that asks to stay after a hang can go on without its GPUs") {
  in_new_process({short_grace, "LOCKSTEP_EXIT_ON_HANG=0"}, [] {
    wait_behind_endless_kernel();
    std::this_thread::sleep_for(Seconds(2.5));
    attempt("the CPU", [] { sum(ones<float>({3})).item(); });
  }).check(0, {verdict, "the wait threw", "the CPU returned"});
}

TEST_CASE("the caller gets an error while a replica is held inside NCCL for good") {
  in_new_process({short_grace}, [] {
    TinyTraining training(warmed_up_gpus({0, 1}), Seconds(1));
    training.step();
    const Tensor<float> loss = training.forward();
    training.wait();
    sim::set_faults({.blocking_call = "ncclGroupEnd"});
    attempt("backward", [&] { loss.backward(); });
  }).check(1, {verdict, "backward threw", "all_reduce", "NCCL did not queue it"});
}

TEST_CASE("a first collective that cannot connect gives its own caller the error") {
  in_new_process({short_grace}, [] {
    Ring ring{gpus({0, 1})};
    sim::set_faults({.blocking_call = "ncclGroupEnd"});
    // It has two minutes to connect. Another communicator's deadline ends it sooner.
    const std::jthread other([&ring] {
      std::this_thread::sleep_for(Seconds(0.5));
      ring.communicator->abort("the peer has died");
    });
    attempt("all_reduce", [&] { ring.all_reduce(1); });
  }).check(1, {verdict, "all_reduce threw", "the peer has died"});
}

TEST_CASE("a CUDA call that never returns ends the process, with no collective in sight") {
  in_new_process({short_grace}, [] {
    floats(1, 0, gpu(0));
    detail::cuda::longest_timeout() = 0.5;
    sim::launch_endless_kernel(lockstep::cuda::stream(gpu(0)));
    empty_array(100'000'000, DType::uint8, gpu(0));
  }).check(1, {verdict, "inside a CUDA call"});
}

TEST_CASE("a caller can unwind while a thread that has hung holds the allocator's lock") {
  in_new_process({short_grace}, [] {
    Array kept = floats(1, 0, gpu(0));
    detail::cuda::longest_timeout() = 0.5;
    sim::launch_endless_kernel(lockstep::cuda::stream(gpu(0)));
    std::thread([] { empty_array(100'000'000, DType::uint8, gpu(0)); }).detach();
    eventually(detail::has_hung);
    attempt("letting go", [&] { kept = Array{}; });
    attempt("allocating", [] { empty_array(1, DType::uint8, gpu(0)); });
  }).check(1, {verdict, "letting go returned", "allocating threw"});
}

TEST_CASE("a program that ends with cudaDeviceReset succeeds") {
  in_new_process({}, [] {
    used_ring();
    cudaSetDevice(0);
    cudaDeviceReset();
  }).check(0, {});
}

TEST_CASE("a blob's deleter is not called while work that uses it may still run") {
  const Ending ending = in_new_process({short_grace}, [] {
    const Tensor<float> lender = zeros<float>({1}, gpu(1));
    const auto deleter = [](void*) { attempt("the deleter", [] {}); };
    Tensor<float> blob = from_blob(lender.data(), {1}, gpu(1), {.deleter = deleter});
    Ring ring = used_ring();
    sim::launch_endless_kernel(lockstep::cuda::stream(gpu(1)));
    ring.all_reduce(1);
    attempt("letting go", [&] { blob = {}; });
  });
  ending.check(1, {verdict, "letting go returned"});
  CHECK_FALSE(ending.says("the deleter"));
}

TEST_CASE("a program that ends behind a stuck collective reports it, and fails") {
  in_new_process({}, [] {
    Ring ring = used_ring();
    sim::set_faults({.silent_from_collective = 1});
    ring.all_reduce(1);
  }).check(1, {"lockstep: all_reduce among cuda:0, cuda:1 did not end"});
}

TEST_CASE("a grace that is no positive number is refused") {
  in_new_process({"LOCKSTEP_ABORT_GRACE=10s"}, [] {
    attempt("the start", [] { floats(1, 0, gpu(0)); });
  }).check(0, {"the start threw", "LOCKSTEP_ABORT_GRACE", "'10s'", "seconds"});
}

}  // namespace lockstep::test::hangs_test
