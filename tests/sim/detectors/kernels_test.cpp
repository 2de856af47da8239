#include <algorithm>
#include <cmath>
#include <numeric>

#include "sim/detectors/raw_gpu.hpp"
#include "sim/detectors/violations.hpp"
#include "sim/simulator/memory.hpp"

namespace lockstep::detail::cuda {
extern __shared__ unsigned char shared_memory[];
}

namespace lockstep::test::simulated_kernels {

float* shared() { return reinterpret_cast<float*>(detail::cuda::shared_memory); }

__global__ void reverse(float* out, bool has_barrier) {
  shared()[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (has_barrier) __syncthreads();
  out[threadIdx.x] = shared()[blockDim.x - 1 - threadIdx.x];
}

__global__ void sum_lanes(float* out) {
  auto sum = static_cast<float>(threadIdx.x);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  out[threadIdx.x] = sum + __shfl_down_sync(~0U, static_cast<float>(threadIdx.x), 1);
}

__global__ void count_threads(float* out) { atomicAdd(out + blockIdx.y * 2 + threadIdx.y, 1); }

/// The last block to finish reads what the other's second warp wrote, with no barrier between.
__global__ void hand_over_early(float* cells, float* ticket) {
  if (threadIdx.x == 32) cells[blockIdx.x] = 1;
  if (threadIdx.x == 0 && atomicAdd(ticket, 1) == 1) cells[2] = cells[1 - blockIdx.x];
}

__global__ void diverge(bool at_barrier) {
  if (threadIdx.x == 7) return;
  if (at_barrier) return __syncthreads();
  __shfl_down_sync(~0U, 1, 1);
}

TEST_CASE("the simulator runs every thread, with barriers and shuffles") {
  RawGpu gpu(0);
  gpu.shared_bytes = 64 * sizeof(float);
  float* out = gpu.allocate(64);
  gpu.launch(1, 64, reverse, out, true);
  std::vector<float> expected(64);
  std::iota(expected.rbegin(), expected.rend(), 0.F);
  CHECK(gpu.download(out, 64) == expected);

  gpu.launch(1, 64, sum_lanes, out);
  const std::vector<float> sums = gpu.download(out, 64);
  CHECK(sums[0] == 496 + 1);
  CHECK(sums[31] == 496 + 31);  // The last lane keeps its own value.
  CHECK(sums[32] == 1520 + 33);

  float* counts = gpu.upload({0, 0, 0, 0});
  gpu.launch({3, 2}, {5, 2}, count_threads, counts);
  CHECK(gpu.download(counts, 4) == std::vector<float>{15, 15, 15, 15});
}

TEST_CASE("the simulator shows a missing barrier as NaN, on every launch") {
  RawGpu gpu(0);
  gpu.shared_bytes = 64 * sizeof(float);
  float* out = gpu.allocate(64);
  for (int launch = 0; launch < 8; ++launch) {
    gpu.launch(1, 64, reverse, out, false);
    CHECK(std::ranges::count_if(gpu.download(out, 64), [](float x) { return std::isnan(x); }) ==
          32);
  }
}

TEST_CASE("the simulator lets blocks overtake one that has made an atomic addition") {
  RawGpu gpu(0);
  int stale_reads = 0;
  for (int launch = 0; launch < 64; ++launch) {
    float* cells = gpu.upload({0, 0, -1, 0});
    gpu.launch(2, 64, hand_over_early, cells, cells + 3);
    stale_reads += gpu.download(cells, 3)[2] == 0 ? 1 : 0;
  }
  CHECK(stale_reads > 0);
}

TEST_CASE("the simulator refuses a barrier or a shuffle that a thread skips") {
  RawGpu gpu(0);
  check_violation("thread 7 does not reach the barrier", [&] { gpu.launch(1, 32, diverge, true); });
  check_violation("thread 7 does not reach the shuffle",
                  [&] { gpu.launch(1, 32, diverge, false); });
}

TEST_CASE("the simulator refuses a launch past the limits") {
  RawGpu gpu(0);
  float* out = gpu.allocate(2048);
  check_violation("no grid can be 0", [&] { gpu.launch(0, 32, set_to, out, 1); });
  check_violation("no grid can be 1 x 65536", [&] { gpu.launch({1, 65536}, 32, set_to, out, 1); });
  check_violation("no block can be 1025", [&] { gpu.launch(1, 1025, set_to, out, 1); });
  gpu.shared_bytes = 48 * 1024 + 1;
  check_violation("bytes of shared memory", [&] { gpu.launch(1, 32, set_to, out, 1); });
}

TEST_CASE("the simulator sees a write one element past global or shared memory") {
  RawGpu gpu(0);
  float* out = gpu.allocate(64);
  check_violation("wrote outside an allocation", [&] { gpu.launch(1, 65, set_to, out, 1); });
  gpu.shared_bytes = 63 * sizeof(float);
  check_violation("wrote past its 252 bytes", [&] { gpu.launch(1, 64, reverse, out, true); });
}

TEST_CASE("the simulator refuses a kernel another device's stream or memory") {
  RawGpu first(0);
  RawGpu second(1);
  float* on_first = first.allocate(1);
  check_violation("the stream is on device 1", [&] { second.launch(1, 1, set_to, on_first, 1); });
  second.select();
  std::vector<float> on_host(1);
  for (float* out : {on_first, on_host.data()}) {
    const std::string words = last_words([&] { second.launch(1, 1, set_to, out, 1); });
    CHECK(words.find("another GPU's memory, or pageable host memory") != std::string::npos);
  }
}

TEST_CASE("host code cannot touch simulated device memory") {
  if (!sim::DeviceAccess::is_enforced()) return;
  RawGpu gpu(0);
  volatile float* data = gpu.allocate(1);
  CHECK(last_words([&] { *data = 1; }) == "signal " + std::to_string(SIGSEGV));
}

}  // namespace lockstep::test::simulated_kernels
