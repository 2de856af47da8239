#include <cublasLt.h>

#include <cmath>

#include "sim/detectors/raw_gpu.hpp"
#include "sim/detectors/violations.hpp"
#include "sim/scopes.hpp"
#include "sim/simulator/choices.hpp"

namespace lockstep::test::simulated_cublaslt {

/// relu(A x + bias) for a column-major A of 3 x 2, whose odd row count needs a workspace.
struct Attempt {
  std::int64_t leading = 4;
  std::size_t skipped_elements = 0;
  std::size_t workspace_bytes = 4096;
  std::uint64_t x_rows = 2;
  float first_bias = 100;
  std::size_t skipped_biases = 0;

  std::vector<float> run() const {
    RawGpu gpu(0);
    const float* a = gpu.upload({1, 2, 3, 0, 4, 5, -6, 0}) + skipped_elements;
    const float* x = gpu.upload({1, 10});
    const float* bias = gpu.upload({first_bias, 200, 0, 0}) + skipped_biases;
    float* y = gpu.upload({0, 0, 0});
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatrixLayout_t layouts[3]{};
    const auto& [of_a, of_x, of_y] = layouts;
    const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
    const std::uint64_t limit = 1U << 20U;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &limit, 8);
    cublasLtMatrixLayoutCreate(&layouts[0], CUDA_R_32F, 3, 2, leading);
    cublasLtMatrixLayoutCreate(&layouts[1], CUDA_R_32F, x_rows, 1, 2);
    cublasLtMatrixLayoutCreate(&layouts[2], CUDA_R_32F, 3, 1, 3);
    cublasLtMatmulHeuristicResult_t choice{};
    int count = 0;
    cublasLtMatmulAlgoGetHeuristic(handle, operation, of_a, of_x, of_y, of_y, preference, 1,
                                   &choice, &count);
    const float one = 1;
    const float zero = 0;
    cublasLtMatmul(handle, operation, &one, a, of_a, x, of_x, &zero, y, of_y, y, of_y, &choice.algo,
                   gpu.allocate(1024), workspace_bytes, gpu.stream);
    for (cublasLtMatrixLayout_t layout : layouts) cublasLtMatrixLayoutDestroy(layout);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatmulDescDestroy(operation);
    cublasLtDestroy(handle);
    return gpu.download(y, 3);
  }
};

TEST_CASE("simulated cuBLASLt is column-major, with the bias along the rows") {
  CHECK(Attempt{}.run() == std::vector<float>{141, 252, 0});
}

TEST_CASE("simulated cuBLASLt's ReLU loses NaN, as the real one does") {
  CHECK(Attempt{.first_bias = NAN}.run() == std::vector<float>{0, 252, 0});
}

TEST_CASE("simulated cuBLASLt checks layouts, shapes, alignment and the workspace") {
  check_violation("leading dimension of 2", [] { Attempt{.leading = 2}.run(); });
  check_violation("A needs 36 bytes", [] { Attempt{.leading = 6}.run(); });
  check_violation("the shapes do not fit", [] { Attempt{.x_rows = 1}.run(); });
  check_violation("not aligned to 256", [] { Attempt{.skipped_elements = 1}.run(); });
  check_violation("bias is not aligned to 16", [] { Attempt{.skipped_biases = 1}.run(); });
  check_violation("workspace is too small", [] { Attempt{.workspace_bytes = 0}.run(); });
}

TEST_CASE("simulated cuBLASLt can refuse an algorithm that it has offered") {
  const WithFaults faults({.failing_call = sim::refused_algorithm});
  CHECK(Attempt{}.run() == std::vector<float>{0, 0, 0});
  CHECK(sim::faults_struck() == 1);
}

}  // namespace lockstep::test::simulated_cublaslt
