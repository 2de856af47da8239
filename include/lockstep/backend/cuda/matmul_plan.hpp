#pragma once

#include <cublasLt.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lockstep/backend/cuda/plan_cache.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cuda {

inline void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = concat(call, " failed: ", cublasLtGetStatusString(status), " (",
                                     cublasLtGetStatusName(status), ")");
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<OutOfMemory>(message, "; call empty_cache(), or use a smaller batch");
  }
  throw DeviceError(message);
}

inline cudaDataType_t cublas_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return CUDA_R_32F;
    case DType::float64: return CUDA_R_64F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float16: return CUDA_R_16F;
    case DType::int64:
    case DType::uint8:
    case DType::boolean: break;
  }
  fail("cuBLASLt needs a floating type but got ", dtype);
}

/// Describes to cuBLASLt the transposes of the matrices in a view [batch, rows, columns]. cuBLASLt
/// is column-major, so it already sees a row-major matrix as its transpose. A column-major one
/// `needs_transposing`.
struct StoredMatrices {
  DType dtype;
  Index rows;
  Index columns;
  Index leading;
  Index batch_stride;
  Index alignment;
  bool needs_transposing;

  static StoredMatrices of(const View& view) {
    const auto size = [&](int d) { return view.shape[d]; };
    const bool is_row_major =
        (size(2) == 1 || view.strides[2] == 1) && (size(1) == 1 || view.strides[1] >= size(2));
    const int inner = is_row_major ? 2 : 1;
    const int outer = is_row_major ? 1 : 2;
    const Index batch_stride = size(0) > 1 ? view.strides[0] : 0;
    return {view.dtype,
            size(inner),
            size(outer),
            size(outer) > 1 ? view.strides[outer] : size(inner),
            batch_stride,
            alignment_of(view.data, static_cast<std::size_t>(batch_stride) * size_of(view.dtype)),
            !is_row_major};
  }

  auto operator<=>(const StoredMatrices&) const = default;
};

/// A product as cuBLASLt sees it, and the key of the plan cache. We get a row-major C = A B by
/// asking for the column-major C^T = B^T A^T, so `left` is B and `right` is A.
struct MatmulProblem {
  StoredMatrices left;
  StoredMatrices right;
  StoredMatrices result;
  Index batches;
  bool has_bias;
  bool allow_tf32;
  bool relu;

  auto operator<=>(const MatmulProblem&) const = default;
};

struct MatmulData {
  const void* left;
  const void* right;
  void* result;
  const void* bias;
};

/// The cuBLASLt descriptors and the chosen algorithm for one problem.
class MatmulPlan {
 public:
  explicit MatmulPlan(const MatmulProblem& product)
      : left_(layout_of(product.left, product.batches)),
        right_(layout_of(product.right, product.batches)),
        result_(layout_of(product.result, product.batches)),
        is_double_(product.left.dtype == DType::float64) {
    const cublasComputeType_t compute = is_double_           ? CUBLAS_COMPUTE_64F
                                        : product.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                             : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescCreate(operation_.put(), compute, is_double_ ? CUDA_R_64F : CUDA_R_32F),
          "cublasLtMatmulDescCreate");
    set(CUBLASLT_MATMUL_DESC_TRANSA, product.left.needs_transposing ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product.right.needs_transposing ? CUBLAS_OP_T : CUBLAS_OP_N);
  }

  bool is_fused() const { return is_fused_; }

  /// Runs the product with the best-ranked algorithm that works, and keeps that algorithm. It tries
  /// with the fused epilogue first and then without; `is_fused` tells which it was. Returns false
  /// if no algorithm works.
  bool choose_and_run(const Launcher& launcher, cublasLtHandle_t handle,
                      const MatmulProblem& product, const MatmulData& data) {
    for (const bool fuses : {true, false}) {
      if (fuses && !product.has_bias && !product.relu) continue;
      is_fused_ = fuses;
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, fuses ? epilogue_of(product) : CUBLASLT_EPILOGUE_DEFAULT);
      // The heuristic may look at the bias's address.
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, fuses ? data.bias : nullptr);
      for (const Algorithm& algorithm : ranked_algorithms(handle, product)) {
        choice_ = algorithm;
        const cublasStatus_t status = try_run(launcher, handle, data);
        // `cublasLtMatmul` may refuse an algorithm that the heuristic has offered.
        if (status == CUBLAS_STATUS_NOT_SUPPORTED) continue;
        check(status, "cublasLtMatmul");
        return true;
      }
    }
    return false;
  }

  void run(const Launcher& launcher, cublasLtHandle_t handle, const MatmulData& data) {
    const void* bias = data.bias;
    if (is_fused_ && bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    check(try_run(launcher, handle, data), "cublasLtMatmul");
  }

 private:
  struct Algorithm {
    cublasLtMatmulAlgo_t algo;
    std::size_t workspace_bytes;
  };
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

  static constexpr int most_algorithms = 8;

  static cublasLtEpilogue_t epilogue_of(const MatmulProblem& product) {
    if (!product.has_bias) return CUBLASLT_EPILOGUE_RELU;
    return product.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  }

  std::vector<Algorithm> ranked_algorithms(cublasLtHandle_t handle,
                                           const MatmulProblem& product) const {
    std::array<cublasLtMatmulHeuristicResult_t, most_algorithms> results{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle, operation_.get(), left_.get(), right_.get(), result_.get(), result_.get(),
        preference_for(product).get(), most_algorithms, results.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    if (status == CUBLAS_STATUS_INVALID_VALUE && is_fused_) return {};
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    std::vector<Algorithm> algorithms;
    for (const auto& result : std::span(results).first(static_cast<std::size_t>(found))) {
      if (result.state != CUBLAS_STATUS_SUCCESS) continue;
      algorithms.push_back({result.algo, result.workspaceSize});
    }
    return algorithms;
  }

  cublasStatus_t try_run(const Launcher& launcher, cublasLtHandle_t handle,
                         const MatmulData& data) const {
    const float floats[] = {0, 1};
    const double doubles[] = {0, 1};
    const auto number = [&](int value) -> const void* {
      return is_double_ ? static_cast<const void*>(doubles + value) : floats + value;
    };
    const Scratch workspace = launcher.scratch(static_cast<Index>(choice_.workspace_bytes));
    return cublasLtMatmul(handle, operation_.get(), number(1), data.left, left_.get(), data.right,
                          right_.get(), number(0), data.result, result_.get(), data.result,
                          result_.get(), &choice_.algo, workspace.as(), choice_.workspace_bytes,
                          launcher.stream());
  }

  static Layout layout_of(const StoredMatrices& matrices, Index batches) {
    Layout layout;
    check(cublasLtMatrixLayoutCreate(
              layout.put(), cublas_type(matrices.dtype), static_cast<std::uint64_t>(matrices.rows),
              static_cast<std::uint64_t>(matrices.columns), matrices.leading),
          "cublasLtMatrixLayoutCreate");
    const auto describe = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof value),
            "cublasLtMatrixLayoutSetAttribute");
    };
    describe(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    describe(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
    return layout;
  }

  static Preference preference_for(const MatmulProblem& product) {
    Preference preference;
    check(cublasLtMatmulPreferenceCreate(preference.put()), "cublasLtMatmulPreferenceCreate");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof value),
            "cublasLtMatmulPreferenceSetAttribute");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20U);
    // The other split-K schemes round the partial sums to the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, std::uint32_t(product.left.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, std::uint32_t(product.right.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, std::uint32_t(product.result.alignment));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, std::uint32_t(product.result.alignment));
    return preference;
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) {
    check(cublasLtMatmulDescSetAttribute(operation_.get(), name, &value, sizeof value),
          "cublasLtMatmulDescSetAttribute");
  }

  Layout left_;
  Layout right_;
  Layout result_;
  bool is_double_;
  bool is_fused_ = false;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Algorithm choice_{};
};

}  // namespace lockstep::detail::cuda
