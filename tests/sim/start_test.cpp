#include <cuda_runtime.h>

#include "lockstep/backend/memory.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

// Each of these needs a process in which no GPU has been used. CMakeLists.txt runs them.
namespace lockstep::test::start_test {

using namespace arrays;

TEST_CASE("a hidden GPU's error shows the variable and the new number" * doctest::skip()) {
  CHECK(devices("cuda") == gpus({0}));
  check_error<DeviceError>([] { devices("cuda:1"); },
                           {"CUDA_VISIBLE_DEVICES=1", "GPU 1 is now cuda:0"});
}

TEST_CASE("without GPUs, auto gives CPU devices and cuda gives the reason" * doctest::skip()) {
  CHECK(devices("auto").front().is_cpu());
  CHECK(describe().find("finds no GPU") != std::string::npos);
  check_error<DeviceError>([] { devices("cuda"); }, {"finds no GPU"});
  CHECK(cudaPeekAtLastError() == cudaSuccess);
}

int current_device() {
  int index = -1;
  cudaGetDevice(&index);
  return index;
}

TEST_CASE("work on other GPUs leaves the first untouched and current" * doctest::skip()) {
  {
    const Array x = empty_array(70'000, DType::float32, gpu(2));
    const std::vector<float> ones(x.numel(), 1);
    x.queue().upload(x.data, ones.data(), extent_bytes(x));
    CHECK(holds(transferred(x, gpu(3)), 1));
    CHECK(from_blob<float>(x.data, 1, gpu(2)).item() == 1);
    TinyTraining training(gpus({1, 2}));
    training.step();
    training.wait();
    CHECK_THROWS_AS(empty_array(std::int64_t{1} << 40U, DType::uint8, gpu(1)), OutOfMemory);

    {
      // Only the first collective of a kind has a thread of its own.
      Ring ring{gpus({1, 3})};
      ring.all_reduce(1);
      ring.all_reduce(1);
      CHECK(holds(ring.buffers[1], 2));
    }
    const auto timer = backend_of(gpu(1)).new_timer(1);
    timer->read(timer->stamp(Timer::Moment::after_work));

    const Array bad_index = full_array(1, 5, DType::int64, gpu(1));
    bad_index.queue().gather(floats(1, 0, gpu(1)), floats(1, 0, gpu(1)), 0, bad_index, "gather");
    check_error([] { synchronize(gpu(1)); }, {"index 5"});

    Ring stuck{gpus({2, 3})};
    stuck.timeout = Seconds(0.05);
    const WithFaults faults({.silent_from_collective = 1});
    stuck.all_reduce(1);
    CHECK_THROWS_AS(synchronize(gpu(2)), DeviceError);
  }
  empty_cache();
  CHECK(current_device() == 0);
  CHECK(sim::resources(0) == sim::Resources{});

  REQUIRE(cudaSetDevice(3) == cudaSuccess);
  CHECK(holds(floats(3, 1, gpu(1)), 1));
  CHECK(current_device() == 3);
}

}  // namespace lockstep::test::start_test
