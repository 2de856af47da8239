#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "support/errors.hpp"

namespace lockstep::test::abort_test {

using namespace arrays;

TEST_CASE("an optimizer step behind an aborted collective is skipped, and the next is not") {
  const Array weights = floats(5, 10, gpu(0));
  const Array steps = full_array(1, 0, DType::int64, gpu(0));
  const auto step = [&](Ring& ring) {
    ring.all_reduce(1, Overlap::yes);
    ring.communicator->wait();
    const UpdateEntry entry{.weight = weights.data,
                            .grad = ring.buffers[0].data,
                            .steps = steps.as<Index>(),
                            .count = 5};
    weights.queue().update(DType::float32, {.lr = 1}, {&entry, 1}, nullptr);
    synchronize(gpu(0));
  };
  Ring stuck{gpus({0, 1})};
  stuck.timeout = Seconds(0.05);
  {
    const WithFaults faults({.silent_from_collective = 1});
    check_error<DeviceError>([&] { step(stuck); }, {"did not end within"});
  }
  CHECK(holds(weights, 10));
  Ring fresh{gpus({0, 1})};
  step(fresh);
  CHECK(holds(weights, 8));
}

TEST_CASE("a program that never waits still times out before the driver's queue is full") {
  Ring ring{gpus({0, 1})};
  ring.timeout = Seconds(0.05);
  const WithFaults faults({.silent_from_collective = 1});
  ring.all_reduce(1);
  check_error<DeviceError>(
      [&] {
        for (int i = 0; i < 1000; ++i) floats(1, 0, gpu(0));
      },
      {"all_reduce among cuda:0, cuda:1", "did not end within"});
}

TEST_CASE("a wait times out with a collective on a GPU that has sent it data") {
  Ring ring{gpus({0, 1})};
  ring.timeout = Seconds(0.05);
  const WithFaults faults({.silent_from_collective = 1});
  ring.all_reduce(1);
  check_error<DeviceError>([&] { holds(transferred(ring.buffers[0], gpu(2)), 2); },
                           {"did not end within"});
}

}  // namespace lockstep::test::abort_test
