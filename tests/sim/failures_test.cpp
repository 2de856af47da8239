#include <cuda_runtime.h>

#include "lockstep/backend/cuda/cudnn.hpp"
#include "lockstep/backend/memory.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "support/errors.hpp"

namespace lockstep::test::failures_test {

using namespace arrays;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

Array block(std::size_t bytes) { return empty_array(bytes, DType::uint8, gpu(0)); }

/// Those of GPU 0, once the retired ones have been freed.
int communicators() {
  empty_cache();
  return sim::resources(0).communicators;
}

TEST_CASE("when the driver has no memory, the cache is released and the allocation retried") {
  empty_cache();
  block(24 * mebibyte);
  sim::reset_counters();
  const WithFaults faults({.failing_call = "cudaMalloc"});
  CHECK_NOTHROW(block(32 * mebibyte));
  CHECK(sim::faults_struck() == 1);
  CHECK(sim::counters().raw_frees == 1);
  CHECK(cudaPeekAtLastError() == cudaSuccess);
}

TEST_CASE("a full GPU gives OutOfMemory with the sizes, and stays usable") {
  check_error<OutOfMemory>([] { block(4096 * mebibyte); },
                           {"cuda:0", "4294967296 bytes", "of the GPU's 2147483648 free"});
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  CHECK(holds(floats(3, 1, gpu(0)), 1));
}

TEST_CASE("a host that cannot pin memory gives OutOfMemory, and stays usable") {
  const Array array = floats(3, 1, gpu(0));
  empty_cache();
  {
    const WithFaults faults({.failing_call = "cudaHostAlloc", .times = 100});
    check_error<OutOfMemory>([&] { holds(array, 1); }, {"cannot pin"});
  }
  CHECK(holds(array, 1));
}

TEST_CASE("a failing vendor call gives an error that names it, and the next attempt works") {
  Index size = 100;  // A new one each time, so that plans are built anew.
  const auto compute = [&size] {
    const Array x = full_array({1, 1, 1, ++size}, 2, DType::float32, gpu(1));
    const Array y = empty_array_like(x, DType::float32);
    x.queue().conv_forward(y, x, narrowed(x, 3, 0, 1), {}, {});
    const Array dot = empty_array({1, 1, 1}, DType::float32, gpu(1));
    x.queue().matmul(dot, relabelled(x, {1, 1, size}), relabelled(y, {1, size, 1}), {});
    CHECK(holds(transferred(dot, gpu(0)), 8 * size));
  };
  for (const std::string call :
       {"cudaLaunchKernelEx", "cudaMemcpyAsync", "cudaMemcpyPeerAsync", "cudaEventRecord",
        "cudaEventQuery", "cudaStreamWaitEvent", "cudnnBackendCreateDescriptor",
        "cudnnBackendSetAttribute", "cudnnBackendExecute", "cublasLtMatrixLayoutCreate",
        "cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul"}) {
    INFO(call);
    {
      const WithFaults faults({.failing_call = call, .times = 1000});
      check_error<DeviceError>(compute, {call});
    }
    CHECK(cudaPeekAtLastError() == cudaSuccess);
    compute();
  }
}

TEST_CASE("a cuDNN whose parts are missing or of different versions names the cure") {
  for (const cudnnStatus_t status :
       {CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED, CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH}) {
    check_error<DeviceError>([status] { detail::cuda::check(status, "cudnnCreate"); },
                             {"SUBLIBRARY", "LD_LIBRARY_PATH"});
  }
}

TEST_CASE("a product whose epilogue cuBLASLt refuses still gets its bias and ReLU") {
  const WithFaults faults({.refuses_epilogues = true});
  const Array a = input({1, -1}, {1, 2, 1}, DType::float32);
  const Array b = input(Values(13, 5), {1, 1, 13}, DType::float32);
  const Array bias = input(Values(13, 2), 13, DType::float32);
  const Array out = output({1, 2, 13}, DType::float32);
  queue().matmul(out, a, b, {.bias = &bias, .relu = true});
  Values expected(13, 7);
  expected.resize(26);
  check_equal(out, expected);
}

TEST_CASE("a peer that never answers at the start gives an error at the deadline") {
  in_both_nccl_modes([] {
    const int before = communicators();
    {
      const WithFaults faults({.silent_at_start = true});
      check_error<DeviceError>([] { const Ring ring{gpus({0, 1}), Seconds(0.05)}; },
                               {"0.05 s", "cuda:0, cuda:1"});
    }
    // A blocking start cannot be interrupted, so its ranks go only when it has returned.
    CHECK(eventually([&] { return sim::resources(0).communicators == before; }));
  });
}

TEST_CASE("a collective that fails aborts every rank, and a new communicator works") {
  const int before = communicators();
  const std::pair<sim::Faults, const char*> cases[] = {
      {{.silent_from_collective = 1}, "did not end within 0.05 s"},
      {{.failing_call = "ncclAllReduce", .nth = 2}, "all_reduce failed"},
      {{.failing_call = "ncclGroupEnd"}, "all_reduce failed"},
      {{.failing_call = "asynchronous NCCL error", .nth = 20, .silent_from_collective = 1},
       "a collective failed"}};
  const auto strike = [before](const sim::Faults& fault, const char* phrase) {
    Ring ring{gpus({0, 1, 2})};
    ring.all_reduce(1);
    CHECK(holds(ring.buffers[2], 3));
    if (fault.failing_call.empty()) ring.timeout = Seconds(0.05);
    const WithFaults faults(fault);
    check_error<DeviceError>(
        [&] {
          ring.all_reduce(1);
          synchronize(gpu(1));
        },
        {phrase, "cuda:0, cuda:1, cuda:2"});
    CHECK(ring.communicator->is_broken());
    CHECK(sim::resources(0).communicators == before);
    CHECK_THROWS_AS(ring.all_reduce(1), DeviceError);
  };
  in_both_nccl_modes([&] {
    for (const auto& [fault, phrase] : cases) strike(fault, phrase);
  });
}

TEST_CASE("emptying the cache behind a silent peer ends at the deadline") {
  Ring ring{gpus({0, 1})};
  ring.timeout = Seconds(0.05);
  block(24 * mebibyte);
  const WithFaults faults({.silent_from_collective = 1});
  ring.all_reduce(1, Overlap::yes);
  check_error<DeviceError>(empty_cache, {"did not end within"});
  ring.communicator->wait();
}

}  // namespace lockstep::test::failures_test
