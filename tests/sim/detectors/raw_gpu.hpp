#pragma once

#include <cuda_runtime.h>
#include <doctest.h>

#include <cstddef>
#include <vector>

#include "sim/simulator/control.hpp"

namespace lockstep::test {

/// A stream and memory on one GPU, through the raw runtime. It leaves that GPU current.
class RawGpu {
 public:
  explicit RawGpu(int device) : device_(device) {
    select();
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  }
  RawGpu(const RawGpu&) = delete;
  RawGpu& operator=(const RawGpu&) = delete;
  ~RawGpu() {
    for (void* block : blocks_) cudaFree(block);
    cudaStreamDestroy(stream);
    cudaSetDevice(0);
    cudaGetLastError();
  }

  void select() const { REQUIRE(cudaSetDevice(device_) == cudaSuccess); }

  float* allocate(std::size_t count) {
    select();
    REQUIRE(cudaMalloc(&blocks_.emplace_back(), count * sizeof(float)) == cudaSuccess);
    return static_cast<float*>(blocks_.back());
  }

  float* upload(const std::vector<float>& values) {
    float* data = allocate(values.size());
    cudaMemcpyAsync(data, values.data(), values.size() * sizeof(float), cudaMemcpyDefault, stream);
    cudaStreamSynchronize(stream);
    return data;
  }

  std::vector<float> download(const float* data, std::size_t count) const {
    std::vector<float> values(count);
    cudaMemcpyAsync(values.data(), data, count * sizeof(float), cudaMemcpyDefault, stream);
    return values;
  }

  template <class... Parameters, class... Arguments>
  cudaError_t launch(dim3 grid, dim3 block, void (*kernel)(Parameters...), Arguments... arguments) {
    const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
  }

  cudaStream_t stream = nullptr;
  std::size_t shared_bytes = 0;

 private:
  int device_;
  std::vector<void*> blocks_;
};

inline __global__ void set_to(float* out, float value) { out[threadIdx.x] = value; }
inline __global__ void copy_to(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x]; }

}  // namespace lockstep::test
