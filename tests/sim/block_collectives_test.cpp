#include <string>

#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

// All-gather and reduce-scatter fail as an all-reduce does: see deadlines_test.cpp.
namespace lockstep::test::block_collectives_test {

using namespace arrays;

TEST_CASE("an all-gather or a reduce-scatter that never ends is aborted, and named") {
  in_both_nccl_modes([] {
    for (const std::string name : {"all_gather", "reduce_scatter"}) {
      Ring ring{gpus({0, 1})};
      const Array blocks[] = {floats(3, 1, gpu(0)), floats(3, 1, gpu(1))};
      const Array wholes[] = {floats(6, 1, gpu(0)), floats(6, 1, gpu(1))};
      const auto issue = [&](Seconds timeout) {
        const View small[] = {blocks[0], blocks[1]};
        const View large[] = {wholes[0], wholes[1]};
        if (name == "all_gather") return ring.communicator->all_gather(large, small, timeout);
        ring.communicator->reduce_scatter(small, large, timeout);
      };
      issue(default_timeout);
      synchronize(gpu(0));

      const WithFaults faults({.silent_from_collective = 1});
      issue(Seconds(0.1));
      CHECK(eventually([&] { return ring.communicator->is_broken(); }));
      check_error<DeviceError>([] { synchronize(gpu(1)); },
                               {name + " among cuda:0, cuda:1", "0.1 s", "every rank arrived"});
      check_error<DeviceError>([&] { issue(default_timeout); }, {"NCCL was aborted"});
    }
  });
}

}  // namespace lockstep::test::block_collectives_test
