#include <cuda_runtime.h>
#include <doctest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/from_blob.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"

namespace lockstep::test::borrowing {

TEST_CASE("work on a blob waits for the stream that wrote it, and precedes its deleter") {
  constexpr std::size_t bytes = 4;
  int before = 0;
  REQUIRE(cudaGetDevice(&before) == cudaSuccess);
  REQUIRE(cudaSetDevice(1) == cudaSuccess);
  cudaStream_t own = nullptr;
  void* memory = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
  REQUIRE(cudaMalloc(&memory, bytes) == cudaSuccess);
  // As a pool would, it hands the memory on at once.
  const auto reuse = [own](void* data) {
    CHECK(cudaMemsetAsync(data, 9, bytes, own) == cudaSuccess);
    CHECK(cudaStreamSynchronize(own) == cudaSuccess);
  };

  for (const sim::Schedule schedule : hostile_schedules()) {
    const WithSchedule order(schedule);
    for (cudaStream_t writer : {own, cudaStream_t{}}) {
      CHECK(cudaMemsetAsync(memory, 7, bytes, writer != nullptr ? writer : cudaStreamLegacy) ==
            cudaSuccess);
      REQUIRE(cudaSetDevice(2) == cudaSuccess);
      Tensor<std::uint8_t> blob =
          from_blob<std::uint8_t>(memory, bytes, gpu(1), {.deleter = reuse, .stream = writer});
      const Tensor<std::uint8_t> copy = blob.clone();
      int current = 0;
      CHECK(cudaGetDevice(&current) == cudaSuccess);
      CHECK(current == 2);
      REQUIRE(cudaSetDevice(1) == cudaSuccess);
      blob = {};
      CHECK(copy.to_vector() == std::vector<std::uint8_t>(bytes, 7));
    }
  }
  CHECK(cudaFree(memory) == cudaSuccess);
  CHECK(cudaStreamDestroy(own) == cudaSuccess);
  CHECK(cudaSetDevice(before) == cudaSuccess);
  CHECK(cudaGetLastError() == cudaSuccess);
}

}  // namespace lockstep::test::borrowing
