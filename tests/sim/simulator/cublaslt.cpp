// cuBLASLt. Its descriptors are the real library's; its handle, heuristic and product need a card.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>

#include "card.hpp"
#include "choices.hpp"
#include "cublaslt_product.hpp"
#include "library.hpp"

#define REAL(name) LOCKSTEP_SIM_REAL(LOCKSTEP_SIM_CUBLASLT, name)

using namespace lockstep::sim;

struct cublasLtContext {
  int device = 0;
};

namespace {

auto& handles() { return immortal<Handles<cublasLtContext>>(); }

template <class Body>
cublasStatus_t cublas_call(const char* function, const Body& body) {
  return vendor_call(function, CUBLAS_STATUS_INTERNAL_ERROR, body);
}

template <class T, class Getter, class Owner, class Name>
T read(Getter get, Owner owner, Name name) {
  T value{};
  std::size_t written = 0;
  require(get(owner, name, static_cast<void*>(&value), sizeof value, &written) == 0, "attribute ",
          name, " cannot be read");
  return value;
}

template <class T>
T read(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name) {
  return read<T>(REAL(cublasLtMatrixLayoutGetAttribute), layout, name);
}

template <class T>
T read(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name) {
  return read<T>(REAL(cublasLtMatmulDescGetAttribute), operation, name);
}

template <class T>
T read(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name) {
  return read<T>(REAL(cublasLtMatmulPreferenceGetAttribute), preference, name);
}

Real real_type(cudaDataType_t type) {
  switch (type) {
    case CUDA_R_16F: return Real::float16;
    case CUDA_R_16BF: return Real::bfloat16;
    case CUDA_R_32F: return Real::float32;
    case CUDA_R_64F: return Real::float64;
    default: violate("type ", type, " is not simulated");
  }
}

Matrix matrix_of(cublasLtMatrixLayout_t layout) {
  require(read<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL,
          "only column-major layouts are simulated");
  return {.type = real_type(read<cudaDataType_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE)),
          .rows = read<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          .columns = read<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          .leading = read<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD),
          .batches = read<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
          .batch_stride = read<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
}

Product product_of(cublasLtMatmulDesc_t operation, std::array<cublasLtMatrixLayout_t, 4> layouts) {
  Product product{matrix_of(layouts[0]), matrix_of(layouts[1]), matrix_of(layouts[2]),
                  matrix_of(layouts[3])};
  product.transposes_a = read<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA) != CUBLAS_OP_N;
  product.transposes_b = read<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB) != CUBLAS_OP_N;
  const auto compute = read<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  const Real scale = real_type(read<cudaDataType_t>(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE));
  const bool allows_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  product.rounds_to_tf32 = allows_tf32 && card().has_tf32();
  require(product.a.type == Real::float64 ? compute == CUBLAS_COMPUTE_64F && scale == Real::float64
                                          : (compute == CUBLAS_COMPUTE_32F ||
                                             (allows_tf32 && product.a.type == Real::float32)) &&
                                                scale == Real::float32,
          "the compute type or the scale type does not fit the data");

  const auto epilogue = read<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  require(epilogue == CUBLASLT_EPILOGUE_DEFAULT || (epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS) == 0,
          "epilogue ", epilogue, " is not simulated");
  product.relu = (epilogue & CUBLASLT_EPILOGUE_RELU) != 0;
  if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    product.bias = read<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    require(product.bias != nullptr, "the bias pointer is not set");
  }
  check_shapes(product);
  return product;
}

/// What the heuristic's answer relies on. It travels in the algorithm's opaque bytes.
struct Promises {
  std::array<std::uint32_t, 4> alignments;
  std::int64_t rank;
  std::size_t workspace_bytes;
  std::array<std::int64_t, 4> problem;
};

std::array<std::int64_t, 4> problem_of(const Product& product) {
  return {product.a.rows, product.a.columns, product.d.columns,
          (static_cast<std::int64_t>(product.a.type) * 16 + static_cast<int>(product.d.type)) * 4 +
              (product.transposes_a ? 2 : 0) + (product.transposes_b ? 1 : 0)};
}

std::int64_t traffic_of(const Product& product) {
  const auto bytes = [](const Matrix& m) {
    return m.rows * m.columns * (m.batch_stride != 0 ? m.batches : 1) *
           static_cast<std::int64_t>(size_of(m.type));
  };
  const Matrix bias{.type = product.d.type, .rows = product.d.rows, .columns = 1};
  return bytes(product.a) + bytes(product.b) + bytes(product.d) +
         (product.beta != 0 ? bytes(product.c) : 0) + (product.bias != nullptr ? bytes(bias) : 0);
}

bool has_algorithms(const Product& product) {
  const bool has_epilogue = product.bias != nullptr || product.relu;
  if (has_epilogue && machine().faults.refuses_epilogues) return false;
  // Before Ampere there are no bfloat16 instructions. cuBLAS emulates some such products, but which
  // layouts and epilogues cuBLASLt then takes is not documented, so none may be counted on.
  if (product.a.type == Real::bfloat16 && !card().has_bfloat16()) return false;
  return product.d.batches <= 0xffff;
}

}  // namespace

AlgorithmRun lockstep::sim::last_algorithm() {
  const std::scoped_lock lock(machine().mutex);
  return immortal<AlgorithmRun>();
}

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  return REAL(cublasLtGetStatusName)(status);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return REAL(cublasLtGetStatusString)(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return cublas_call(__func__, [&] { *handle = handles().create(); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return cublas_call(__func__, [&] { handles().destroy(handle); });
}

#define FORWARD(name, ...) cublas_call(#name, [&] { return REAL(name)(__VA_ARGS__); })

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return FORWARD(cublasLtMatrixLayoutCreate, layout, type, rows, columns, leading);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  return FORWARD(cublasLtMatrixLayoutSetAttribute, layout, name, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return FORWARD(cublasLtMatrixLayoutDestroy, layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return FORWARD(cublasLtMatmulDescCreate, operation, compute, scale);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  return FORWARD(cublasLtMatmulDescSetAttribute, operation, name, value, bytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return FORWARD(cublasLtMatmulDescDestroy, operation);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return FORWARD(cublasLtMatmulPreferenceCreate, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  return FORWARD(cublasLtMatmulPreferenceSetAttribute, preference, name, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return FORWARD(cublasLtMatmulPreferenceDestroy, preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  return cublas_call(__func__, [&] {
    handles().use(handle);
    require(requested > 0, "no result is requested");
    const Product product = product_of(operation, {a, b, c, d});
    *count = has_algorithms(product) ? std::min(requested, offered_algorithms) : 0;
    if (*count == 0) return;
    const auto limit = read<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    Promises promises{
        {read<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
         read<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
         read<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
         read<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)},
        0,
        std::min<std::size_t>(limit, product.d.rows % 2 * 4096),  // Half of all shapes need some.
        problem_of(product)};
    for (int rank = 0; rank < *count; ++rank) {
      promises.rank = rank;
      results[rank] = {};
      results[rank].algo = std::bit_cast<cublasLtMatmulAlgo_t>(promises);
      results[rank].workspaceSize = promises.workspace_bytes;
    }
    ++machine().counters.plans_built;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return cublas_call(__func__, [&] {
    Product product = product_of(operation, {a_layout, b_layout, c_layout, d_layout});
    product.device = handles().use(handle).device;
    require(algo != nullptr, "without an algorithm, cuBLASLt runs its heuristic on every call");
    const auto promises = std::bit_cast<Promises>(*algo);
    require(promises.problem == problem_of(product), "the algorithm is for another problem");
    require(workspace_bytes >= promises.workspace_bytes, "the workspace is too small");
    if (is_struck(refused_algorithm)) return CUBLAS_STATUS_NOT_SUPPORTED;
    const std::array<const void*, 4> data{a, b, c, d};
    const std::array matrices{&product.a, &product.b, &product.c, &product.d};
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      matrices[i]->data = const_cast<void*>(data[i]);
      matrices[i]->alignment = promises.alignments[i];
    }
    const Real scale = product.a.type == Real::float64 ? Real::float64 : Real::float32;
    product.alpha = load(scale, alpha, 0);
    product.beta = load(scale, beta, 0);
    product.workspace = workspace;
    product.workspace_bytes = workspace_bytes;
    enqueue_library_call(
        "cublasLtMatmul", stream, traffic_of(product), [product] { check_memory(product); },
        [product] { multiply(product); });
    immortal<AlgorithmRun>() = {static_cast<int>(promises.rank), product.bias != nullptr,
                                product.relu};
    return CUBLAS_STATUS_SUCCESS;
  });
}
