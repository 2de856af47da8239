#include <cudnn.h>

#include "sim/detectors/raw_gpu.hpp"
#include "sim/detectors/violations.hpp"

namespace lockstep::test::simulated_cudnn {

using Numbers = std::vector<std::int64_t>;
using Handle = cudnnBackendDescriptor_t;

/// The filter {1, 10} on the row {1, 2, 3}.
struct Attempt {
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  std::int64_t output_width = 2;
  std::size_t skipped_elements = 0;
  int device_at_execution = 0;
  std::vector<Handle> made{};

  Handle make(cudnnBackendDescriptorType_t type) {
    cudnnBackendCreateDescriptor(type, &made.emplace_back());
    return made.back();
  }

  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> all) {
    REQUIRE(cudnnBackendSetAttribute(made.back(), name, type, std::ssize(all), all.data()) == 0);
  }
  void set(cudnnBackendAttributeName_t name, const Numbers& all) {
    set(name, CUDNN_TYPE_INT64, all);
  }
  void link(cudnnBackendAttributeName_t name, Handle part) {
    set<Handle>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part});
  }
  Handle finalize() { return cudnnBackendFinalize(made.back()) == 0 ? made.back() : nullptr; }

  Handle row(std::int64_t id, std::int64_t width) {
    make(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT});
    set(CUDNN_ATTR_TENSOR_DIMENSIONS, {1, 1, 1, width});
    set(CUDNN_ATTR_TENSOR_STRIDES, {width, 1, width, 1});
    set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
    set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16});
    return finalize();
  }

  /// Null if cuDNN refuses it.
  Handle operation() {
    const std::vector<Handle> tensors{row(0, 3), row(1, 2), row(2, output_width)};
    make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                         {CUDNN_DATA_FLOAT});
    set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{mode});
    set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
    set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {0, 0});
    set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {0, 0});
    set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1});
    set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {1, 1});
    Handle convolution = finalize();
    make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensors[0]);
    link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensors[1]);
    link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensors[2]);
    link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution);
    return finalize();
  }

  Handle plan(Handle forward) {
    make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    link(CUDNN_ATTR_OPERATIONGRAPH_OPS, forward);
    Handle graph = finalize();
    make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, std::vector{CUDNN_HEUR_MODE_FALLBACK});
    Handle heuristics = finalize();
    Handle best = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    std::int64_t count = 0;
    cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &best);
    make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, best);
    return finalize();
  }

  std::vector<float> run() {
    RawGpu gpu(0);
    float* y = gpu.upload({0, 0, 0}) + skipped_elements;
    cudnnHandle_t handle = nullptr;
    cudnnCreate(&handle);
    cudnnSetStream(handle, gpu.stream);
    if (Handle forward = operation()) {
      Handle steps = plan(forward);
      make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
      set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {0, 1, 2});
      set<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                 {gpu.upload({1, 2, 3}), gpu.upload({1, 10}), y});
      set<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {gpu.allocate(65536)});
      cudaSetDevice(device_at_execution);
      cudnnBackendExecute(handle, steps, finalize());
    }
    for (Handle descriptor : made) cudnnBackendDestroyDescriptor(descriptor);
    cudnnDestroy(handle);
    return gpu.download(y, 2);
  }
};

TEST_CASE("simulated cuDNN does what its descriptors say, if the real library accepts them") {
  CHECK(Attempt{}.run() == std::vector<float>{21, 32});
  CHECK(Attempt{.mode = CUDNN_CONVOLUTION}.run() == std::vector<float>{12, 23});
  CHECK(Attempt{.output_width = 3}.run() == std::vector<float>{0, 0});
}

TEST_CASE("simulated cuDNN checks alignment and the current device") {
  check_violation("not aligned to 16", [] { Attempt{.skipped_elements = 1}.run(); });
  check_violation("belongs to device 0", [] { Attempt{.device_at_execution = 1}.run(); });
}

}  // namespace lockstep::test::simulated_cudnn
