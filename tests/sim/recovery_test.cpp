#include <functional>

#include "lockstep/replica/device_mesh.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

namespace lockstep::test::recovery_test {

/// What the two GPUs hold once nothing is cached. Events are pooled, and so left out.
std::vector<std::size_t> holdings() {
  empty_cache();
  std::vector<std::size_t> all;
  for (const int index : {0, 1}) {
    const sim::Resources resources = sim::resources(index);
    all.insert(all.end(), {memory_stats(gpu(index)).allocated_bytes, resources.bytes,
                           static_cast<std::size_t>(resources.streams),
                           static_cast<std::size_t>(resources.communicators)});
  }
  return all;
}

/// How a run saves memory.
enum class Saving : std::uint8_t { none, recomputed, sharded };

/// Strikes a first step, which also makes the optimizer's state, and then a second, at the first,
/// second, ... opportunity, until there is none left. Returns how many there were.
template <class Failure>
int strike_in_turn(const std::function<sim::Faults(int nth)>& fault,
                   Seconds timeout = detail::default_timeout, Saving saving = Saving::none) {
  std::vector<std::vector<std::vector<float>>> weights;
  {
    TinyTraining clean(gpus({0, 1}));
    for (; weights.size() < 3; clean.step()) weights.push_back(clean.weights());
  }
  const std::vector<std::size_t> before = holdings();
  int strikes = 0;
  for (const int earlier_steps : {0, 1}) {
    for (int nth = 1;; ++nth, ++strikes) {
      INFO("step ", earlier_steps + 1, ", opportunity ", nth);
      const WithSchedule order(hostile_schedules()[nth % 4]);
      TinyTraining training(gpus({0, 1}), timeout, saving == Saving::sharded);
      training.recomputes = saving == Saving::recomputed;
      if (earlier_steps > 0) training.step();
      training.wait();
      {
        const WithFaults faults(fault(nth));
        try {
          training.step();
          training.wait();
          REQUIRE(sim::faults_struck() == 0);
          break;
        } catch (const Failure&) {
          REQUIRE(sim::faults_struck() > 0);
        }
      }
      const bool is_unchanged = training.weights() == weights[earlier_steps];
      CHECK(is_unchanged);
      training.step();
      const bool goes_on = training.weights() == weights[earlier_steps + 1];
      CHECK(goes_on);
    }
  }
  CHECK(holdings() == before);
  return strikes;
}

TEST_CASE("running out of memory at any allocation of a step loses nothing") {
  CHECK(strike_in_turn<OutOfMemory>(
            [](int nth) { return sim::Faults{.failing_call = "block", .nth = nth}; }) > 100);
}

TEST_CASE("a failure of any rank's call in any collective of a step loses nothing") {
  for (const char* call : {"ncclAllReduce", "ncclGroupEnd"}) {
    CHECK(strike_in_turn<DeviceError>(
              [call](int nth) { return sim::Faults{.failing_call = call, .nth = nth}; }) >= 2 * 7);
  }
}

TEST_CASE("a recomputed step loses nothing to a lack of memory or a failed collective") {
  // Each fifth allocation is struck, which covers the first run and the rerun in little time.
  const auto no_memory = [](int nth) {
    return sim::Faults{.failing_call = "block", .nth = 5 * nth};
  };
  CHECK(strike_in_turn<OutOfMemory>(no_memory, detail::default_timeout, Saving::recomputed) > 20);
  const auto failure = [](int nth) {
    return sim::Faults{.failing_call = "ncclGroupEnd", .nth = nth};
  };
  CHECK(strike_in_turn<DeviceError>(failure, detail::default_timeout, Saving::recomputed) >= 2 * 7);
}

TEST_CASE("a sharded step loses nothing to a lack of memory, or to a failure of any rank's call") {
  const auto strike = []<class Failure>(const char* call) {
    const auto fault = [call](int nth) { return sim::Faults{.failing_call = call, .nth = nth}; };
    return strike_in_turn<Failure>(fault, detail::default_timeout, Saving::sharded);
  };
  CHECK(strike.operator()<OutOfMemory>("block") > 100);
  CHECK(strike.operator()<DeviceError>("ncclReduceScatter") >= 2 * 2 * 3);
  CHECK(strike.operator()<DeviceError>("ncclBroadcast") >= 2 * 2 * 10);
}

// The deadline also covers each rendezvous of the replicas, so it leaves room for a busy machine.
TEST_CASE("a peer that falls silent in any collective of a step loses nothing" * doctest::skip()) {
  const auto silence = [](int nth) { return sim::Faults{.silent_from_collective = nth}; };
  CHECK(strike_in_turn<DeviceError>(silence, Seconds(1)) >= 2 * 7);
  CHECK(strike_in_turn<DeviceError>(silence, Seconds(1), Saving::recomputed) >= 2 * 7);
}

TEST_CASE("a wrapper behind a silent peer can be destroyed without a wait") {
  const WithFaults faults({});
  {
    TinyTraining training(warmed_up_gpus({1, 2}), Seconds(1));
    training.step();
    training.wait();
    sim::set_faults({.silent_from_collective = 1});
    training.step();
  }
  check_error<DeviceError>([] { synchronize(gpu(1)); }, {"cuda:1, cuda:2", "within 1 s"});
}

TEST_CASE("NCCL may take longer to start, and to link its ranks, than a step's deadline") {
  const WithFaults faults({.nccl_delay = std::chrono::milliseconds(30)});
  detail::DeviceMesh mesh(gpus({0, 1}), nullptr);
  const Seconds timeout(0.01);
  mesh.connect(timeout);
  const detail::Array buffers[] = {floats(5, 1, gpu(0)), floats(5, 2, gpu(1))};
  mesh.all_reduce(buffers, detail::Overlap::no, timeout);
  sim::drain();
  CHECK(holds(buffers[1], 3));
}

TEST_CASE("a bad label on a GPU is thrown by the next wait, once, and changes no weight") {
  TinyTraining training(gpus({0, 1, 2, 3}));
  const auto before = training.weights();
  const Tensor<std::int64_t> good = training.labels;
  training.labels = tensor<std::int64_t>({3, 1, 4, 1, 5, 9, 10});
  CHECK_NOTHROW(training.step());
  check_error([&] { synchronize(gpu(0)); }, {"label 10", "[0, 10)"});
  const bool is_unchanged = training.weights() == before;
  CHECK(is_unchanged);
  training.labels = good;
  training.step();
  const bool has_learned = training.weights() != before;
  CHECK(has_learned);
}

}  // namespace lockstep::test::recovery_test
