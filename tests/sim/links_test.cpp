#include "sim/child.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

// Hosts whose transfers between GPUs report success and deliver garbage. What the library learns of
// a link lasts as long as the process, so each case has its own.
namespace lockstep::test::links_test {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

void train_with_garbled_copies(std::size_t least_bytes) {
  const auto weights_after_a_step = [](const std::vector<Device>& list) {
    TinyTraining training(list);
    training.pixels = training.pixels.to(list.front());
    training.step();
    return training.weights();
  };
  const auto expected = weights_after_a_step(gpus({0, 2}));
  for (const sim::Schedule schedule : hostile_schedules()) {
    const WithSchedule order(schedule);
    sim::set_faults({.garbled_copies_to = 3, .least_garbled_bytes = least_bytes});
    const bool is_same = weights_after_a_step(gpus({1, 3})) == expected;
    const bool arrives = holds(transferred(floats(2'500'000, 7, gpu(1)), gpu(3)), 7);
    std::puts(is_same && arrives ? "right" : "wrong");
  }
}

void check_staged(const Ending& ending) {
  ending.check(0, {"lockstep: warning: ", "from cuda:1 to cuda:3", "through the host", "IOMMU",
                   "right\nright\nright\nright\n"});
  CHECK(ending.output.find("warning") == ending.output.rfind("warning"));
}

TEST_CASE("copies between GPUs that deliver garbage go through the host, with one warning") {
  check_staged(in_new_process({}, [] { train_with_garbled_copies(0); }));
}

TEST_CASE("copies that are garbled only when large are found too") {
  check_staged(in_new_process({}, [] { train_with_garbled_copies(mebibyte); }));
}

TEST_CASE("a wrong sum is found when the communicator starts, and names NCCL's switch") {
  for (const std::size_t least_bytes : {std::size_t{0}, 20 * mebibyte}) {
    empty_cache();
    const int before = sim::resources(0).communicators;
    const WithFaults faults({.garbled_collectives_to = 3, .least_garbled_bytes = least_bytes});
    check_error<DeviceError>([] { const Ring ring{gpus({0, 3})}; },
                             {"cuda:0, cuda:3", "wrong sum on cuda:3", "NCCL_P2P_DISABLE=1"});
    empty_cache();
    CHECK(sim::resources(0).communicators == before);
  }
}

}  // namespace lockstep::test::links_test
