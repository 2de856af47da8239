#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/epilogue.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/map.hpp"
#include "lockstep/backend/cuda/matmul_plan.hpp"
#include "lockstep/backend/cuda/plan_cache.hpp"
#include "lockstep/backend/cuda/widened.hpp"

namespace lockstep::detail::cuda {

/// Runs one GPU's matrix products through cuBLASLt. The first product of each shape chooses an
/// algorithm (matmul_plan.hpp), which is cached. The caller's `Launcher` holds the lock that guards
/// the handle and the cache.
class Matmuls {
 public:
  void multiply(const Launcher& launcher, const View& out, const View& a, const View& b,
                const Epilogue& epilogue) {
    if (out.numel() == 0) return;
    if (a.shape[2] == 0) {
      fill(launcher, out, 0);
      return apply_epilogue(launcher, out, 2, epilogue);
    }
    if (needs_widening(a.dtype, launcher.gpu())) {
      return multiply_in_float(launcher, out, a, b, epilogue);
    }
    for (Index first = 0; first < out.shape[0]; first += most_batches) {
      const auto piece = [&](View whole) {
        narrow_view(whole, 0, first, std::min(most_batches, out.shape[0] - first));
        return whole;
      };
      multiply_at_once(launcher, piece(out), piece(a), piece(b), epilogue);
    }
  }

 private:
  /// Many of cuBLASLt's kernels take at most 65,535 matrices, so a larger batch runs in pieces.
  /// With a power of two, every piece is aligned as the first is.
  static constexpr Index most_batches = 32'768;

  void multiply_in_float(const Launcher& launcher, const View& out, const View& a, const View& b,
                         const Epilogue& epilogue) {
    const Widened result(launcher, &out, false);
    const Widened left(launcher, &a, true);
    const Widened right(launcher, &b, true);
    const Widened bias(launcher, epilogue.bias, true);
    multiply(launcher, *result, *left, *right, {bias.get(), epilogue.relu});
    result.store();
  }

  void multiply_at_once(const Launcher& launcher, const View& out, const View& a, const View& b,
                        const Epilogue& epilogue) {
    // A misaligned bias is not fused. Some kernels load it 16 bytes at a time, and the heuristic
    // offers them whatever its address.
    const bool is_aligned = epilogue.bias == nullptr || alignment_of(epilogue.bias->data) == 16;
    const Epilogue offered = is_aligned ? fusable_part(epilogue, a.dtype) : Epilogue{};
    const MatmulProblem product{
        StoredMatrices::of(b), StoredMatrices::of(a),   StoredMatrices::of(out),
        out.shape[0],          offered.bias != nullptr, may_use_tf32(a.dtype),
        offered.relu};
    const MatmulData data{b.data, a.data, out.data, data_or_null<void>(offered.bias)};
    MatmulPlan* plan = plans_.find(product);
    if (plan != nullptr) {
      plan->run(launcher, handle(), data);
    } else {
      MatmulPlan fresh(product);
      if (!fresh.choose_and_run(launcher, handle(), product, data)) {
        fail<DeviceError>(
            "matmul: cuBLASLt has no algorithm that multiplies ", a.shape, " by ", b.shape, " in ",
            a.dtype, " on ", launcher.gpu().device(),
            "; keep every size below 2^31, and check that this cuBLAS supports the GPU");
      }
      plan = &plans_.add(launcher, product, std::move(fresh));
    }
    apply_epilogue(launcher, out, 2, plan->is_fused() ? rest_after(offered, epilogue) : epilogue);
  }

  cublasLtHandle_t handle() {
    if (!handle_) {
      const std::lock_guard lock(blocking_call_mutex());
      check(cublasLtCreate(handle_.put()), "cublasLtCreate");
    }
    return handle_.get();
  }

  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  PlanCache<MatmulProblem, MatmulPlan> plans_;
};

}  // namespace lockstep::detail::cuda
