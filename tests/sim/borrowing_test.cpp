#include <cuda_runtime.h>
#include <doctest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/creation.hpp"
#include "lockstep/tensor/from_blob.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "support/errors.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include "lockstep/dlpack.hpp"
#endif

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

#if __has_include(<dlpack/dlpack.h>)
TEST_CASE("a DLPack consumer's stream follows the tensor's work, and precedes its memory's reuse") {
  constexpr std::size_t bytes = 4;
  int before = 0;
  REQUIRE(cudaGetDevice(&before) == cudaSuccess);
  REQUIRE(cudaSetDevice(1) == cudaSuccess);
  cudaStream_t own = nullptr;
  void* copy = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
  REQUIRE(cudaMalloc(&copy, bytes) == cudaSuccess);

  std::uint8_t value = 0;
  for (const sim::Schedule schedule : hostile_schedules()) {
    const WithSchedule order(schedule);
    for (cudaStream_t consumer : {own, cudaStream_t{}}) {
      // The default stream is that of the tensor's GPU, whichever is current.
      REQUIRE(cudaSetDevice(2) == cudaSuccess);
      DLManagedTensor* managed = to_dlpack(full<std::uint8_t>(bytes, ++value, gpu(1)), consumer);
      REQUIRE(cudaSetDevice(1) == cudaSuccess);
      void* lent = managed->dl_tensor.data;
      CHECK(cudaMemcpyAsync(copy, lent, bytes, cudaMemcpyDeviceToDevice,
                            consumer != nullptr ? consumer : cudaStreamLegacy) == cudaSuccess);
      managed->deleter(managed);
      const Tensor<std::uint8_t> next = full<std::uint8_t>(bytes, 255, gpu(1));
      REQUIRE(next.data() == lent);
      CHECK(from_blob<std::uint8_t>(copy, bytes, gpu(1), {.stream = consumer}).to_vector() ==
            std::vector<std::uint8_t>(bytes, value));
    }
  }
  CHECK(cudaFree(copy) == cudaSuccess);
  CHECK(cudaStreamDestroy(own) == cudaSuccess);
  CHECK(cudaSetDevice(before) == cudaSuccess);
}

TEST_CASE("to_dlpack refuses a stream on which the loan could not end, and keeps no memory") {
  synchronize(gpu(1));
  const std::size_t before = memory_stats(gpu(1)).allocated_bytes;
  {
    const auto x = ones({4}, gpu(1));
    // CUDA fails this call if the stream is another GPU's.
    const WithFaults faults({.failing_call = "cudaEventRecord"});
    check_error<DeviceError>([&] { static_cast<void>(to_dlpack(x)); },
                             {"to_dlpack", "must be one of cuda:1"});
  }
  CHECK(memory_stats(gpu(1)).allocated_bytes == before);
}
#endif

}  // namespace lockstep::test::borrowing
