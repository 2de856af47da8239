#pragma once

#include <cuda_runtime.h>
#include <cudnn.h>

#ifdef LOCKSTEP_BENCH_CUBLAS
#include <cublas_v2.h>
#endif

#include <memory>

#include "lockstep/backend/cuda/interop.hpp"
#include "micro/compare.hpp"

// The calls that a CUDA program would make by hand, on the library's stream, in strict float.
namespace bench {

template <class Status>
void require(Status status, const char* call) {
  if (status != Status{}) fail(call, " failed with status ", static_cast<int>(status));
}

template <class Handle, class Status>
std::shared_ptr<Handle> make_handle(Status (*create)(Handle**), Status (*destroy)(Handle*)) {
  Handle* handle = nullptr;
  require(create(&handle), "creating a vendor handle");
  return {handle, destroy};
}

/// Also makes the array's GPU the current one.
inline cudaStream_t stream_of(const Array& array) {
  require(cudaSetDevice(array.device().index()), "cudaSetDevice");
  return lockstep::cuda::stream(array.device());
}

inline constexpr float one = 1;
inline constexpr float zero = 0;

inline Action cuda_copy(const Array& to, const Array& from) {
  return [=, stream = stream_of(to)] {
    require(cudaMemcpyAsync(to.data, from.data, extent_bytes(to), cudaMemcpyDeviceToDevice, stream),
            "cudaMemcpyAsync");
  };
}

#ifdef LOCKSTEP_BENCH_CUBLAS
inline Action cublas_linear(const Array& y, const Array& x, const Array& weight) {
  cudaStream_t stream = stream_of(y);
  const auto handle = make_handle(cublasCreate, cublasDestroy);
  require(cublasSetStream(handle.get(), stream), "cublasSetStream");
  return [=, m = int(y.shape[1]), n = int(y.shape[2]), k = int(x.shape[2])] {
    require(cublasSgemm(handle.get(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, weight.as<float>(),
                        k, x.as<float>(), k, &zero, y.as<float>(), n),
            "cublasSgemm");
  };
}
#else
inline Action cublas_linear(const Array&, const Array&, const Array&) { return {}; }
#endif

// cuDNN's fixed-function calls are the shortest way to time its algorithms and run the fastest.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

inline std::shared_ptr<cudnnTensorStruct> describe_images(const Shape& shape) {
  auto tensor = make_handle(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  require(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                                     int(shape[0]), int(shape[1]), int(shape[2]), int(shape[3])),
          "cudnnSetTensor4dDescriptor");
  return tensor;
}

/// The three passes take their operands in one order: two inputs, then the output.
template <class Choice, class Find, class Run, class A, class B, class Out>
Action fastest_algorithm(Find find, Run run, const ConvGeometry& g, const Array& a, A a_layout,
                         const Array& b, B b_layout, const Array& out, Out out_layout) {
  cudaStream_t stream = stream_of(out);
  const auto handle = make_handle(cudnnCreate, cudnnDestroy);
  require(cudnnSetStream(handle.get(), stream), "cudnnSetStream");
  const auto conv =
      make_handle(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  require(cudnnSetConvolution2dDescriptor(conv.get(), int(g.padding.height), int(g.padding.width),
                                          int(g.stride.height), int(g.stride.width), 1, 1,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "cudnnSetConvolution2dDescriptor");
  require(cudnnSetConvolutionMathType(conv.get(), CUDNN_FMA_MATH), "cudnnSetConvolutionMathType");
  Choice best{};
  int found = 0;
  require(find(handle.get(), a_layout.get(), b_layout.get(), conv.get(), out_layout.get(), 1,
               &found, &best),
          "timing cuDNN's algorithms");
  const Array workspace = empty_array(best.memory, DType::uint8, out.device());
  return [=] {
    require(run(handle.get(), &one, a_layout.get(), a.data, b_layout.get(), b.data, conv.get(),
                best.algo, workspace.data, best.memory, &zero, out_layout.get(), out.data),
            "cuDNN's convolution");
  };
}

inline Action vendor_convolution(ConvPass pass, const Array& y, const Array& x, const Array& weight,
                                 const ConvGeometry& g) {
  const auto x_layout = describe_images(x.shape);
  const auto y_layout = describe_images(y.shape);
  const auto filter = make_handle(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  require(cudnnSetFilter4dDescriptor(filter.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                     int(weight.shape[0]), int(weight.shape[1]),
                                     int(weight.shape[2]), int(weight.shape[3])),
          "cudnnSetFilter4dDescriptor");
  if (pass == ConvPass::forward) {
    return fastest_algorithm<cudnnConvolutionFwdAlgoPerf_t>(cudnnFindConvolutionForwardAlgorithm,
                                                            cudnnConvolutionForward, g, x, x_layout,
                                                            weight, filter, y, y_layout);
  }
  if (pass == ConvPass::data) {
    return fastest_algorithm<cudnnConvolutionBwdDataAlgoPerf_t>(
        cudnnFindConvolutionBackwardDataAlgorithm, cudnnConvolutionBackwardData, g, weight, filter,
        y, y_layout, x, x_layout);
  }
  return fastest_algorithm<cudnnConvolutionBwdFilterAlgoPerf_t>(
      cudnnFindConvolutionBackwardFilterAlgorithm, cudnnConvolutionBackwardFilter, g, x, x_layout,
      y, y_layout, weight, filter);
}

#pragma GCC diagnostic pop

}  // namespace bench
