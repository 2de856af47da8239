#include <cuda_runtime.h>

#include "sim/scopes.hpp"
#include "sim/training.hpp"

// A batch that lies on a GPU is copied to the others while that GPU computes.
namespace lockstep::test::scatter_test {

struct Nothing {
  Parameter<float> unused = zeros<float>({1});
  LOCKSTEP_MODULE(unused)
};

bool runs_dry(Device device) {
  sim::drain();
  return cudaStreamQuery(cuda::stream(device)) == cudaSuccess;
}

TEST_CASE("neither the first GPU nor the other shards wait for a shard's copy") {
  DataParallel net(Nothing{}, {.devices = gpus({0, 1, 2})});
  const Tensor<float> batch = reshape(arange<float>(18), {6, 3}).to(gpu(0));
  const Tensor<float> columns = transpose(batch, 0, 1).contiguous();
  const auto look = [](Nothing&, const Tensor<float>& rows, const Tensor<float>& strided) {
    if (rows.device() == gpu(0)) {
      CHECK(runs_dry(gpu(0)));
      CHECK(runs_dry(gpu(2)));
      sim::end_endless_kernels();
    }
    return std::pair(rows, strided);
  };
  net.run(look, batch, along(1, columns));  // Loads the kernels.
  sim::launch_endless_kernel(cuda::stream(gpu(1)));
  const auto [rows, strided] = net.run(look, batch, along(1, columns));
  CHECK(rows.to_vector() == batch.to_vector());
  CHECK(strided.to_vector() == columns.to_vector());
}

TEST_CASE("a batch is not overwritten before its shards have left") {
  DataParallel net(Nothing{}, {.devices = gpus({0, 1})});
  const auto clear = [](float* data) {
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
    REQUIRE(cudaMemsetAsync(data, 0, 4 * sizeof(float), cuda::stream(gpu(0))) == cudaSuccess);
  };
  const std::vector<float> values{1, 2, 3, 4};
  enum Writer { caller, operation, new_pointer, old_pointer };
  for (const sim::Schedule schedule : hostile_schedules()) {
    const WithSchedule order(schedule);
    for (const Writer writer : {caller, operation, new_pointer, old_pointer}) {
      INFO("writer ", static_cast<int>(writer));
      Tensor<float> batch = tensor<float>(values, {4}, gpu(0));
      float* const known = writer == old_pointer ? batch.data() : nullptr;
      Tensor<float> seen;
      const auto write = [&](Nothing&, Tensor<float> own) {
        if (own.device() == gpu(1)) {
          seen = own;
        } else if (writer == operation) {
          own.fill_(0);
        } else if (writer != caller) {
          clear(writer == old_pointer ? known : own.data());
        }
      };
      net.run(write, whole(batch));
      // The result takes over the batch's memory, with no write that anything counts.
      if (writer == caller) batch = {}, batch = zeros<float>({4}, gpu(0));
      synchronize(gpu(0));
      CHECK(seen.to_vector() == values);
    }
  }
}

}  // namespace lockstep::test::scatter_test
