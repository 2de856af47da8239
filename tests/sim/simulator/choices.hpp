#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

// What tests can ask about the engines and algorithms that cuDNN and cuBLASLt were told to run.
namespace lockstep::sim {

/// One call of `cudnnBackendExecute`.
struct EngineRun {
  std::int64_t engine = 0;  ///< Its global index. Engine 0 is cuDNN's catch-all.
  std::size_t workspace_bytes = 0;
  bool is_nondeterministic = false;
  bool rounds_to_tf32 = false;
  std::size_t operations = 0;  ///< More than one if a bias or a ReLU is fused.
  void* graph = nullptr;       ///< The caller's own descriptor, for as long as the caller keeps it.
  bool uses_tensor_cores = false;
};

/// Runs `action`, and returns the calls that all threads made meanwhile, in order.
std::vector<EngineRun> engines_run_by(const std::function<void()>& action);

/// How many algorithms cuBLASLt's heuristic has for a product.
inline constexpr int offered_algorithms = 3;

/// As `Faults::failing_call`, `cublasLtMatmul` answers `CUBLAS_STATUS_NOT_SUPPORTED` for an
/// algorithm that the heuristic has offered.
inline constexpr const char* refused_algorithm = "cuBLASLt algorithm";

struct AlgorithmRun {
  int rank = 0;  ///< In the heuristic's answer. The best is 0.
  bool has_bias = false;
  bool has_relu = false;

  bool operator==(const AlgorithmRun&) const = default;
};

/// The latest call of `cublasLtMatmul` that succeeded.
AlgorithmRun last_algorithm();

/// While it lives, each new allocation of more than 2 MiB on a GPU is only a range of addresses. It
/// costs neither time nor the GPU's capacity, so tensors of any size can be planned for. It goes
/// with `Faults::skips_kernels`, and the allocations must be freed before kernels run again.
class [[nodiscard]] AddressesOnly {
 public:
  AddressesOnly();
  AddressesOnly(const AddressesOnly&) = delete;
  AddressesOnly& operator=(const AddressesOnly&) = delete;
  ~AddressesOnly();
};

}  // namespace lockstep::sim
