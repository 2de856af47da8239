#pragma once

#include <cudnn.h>

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/conv_plan.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/map.hpp"
#include "lockstep/backend/cuda/plan_cache.hpp"
#include "lockstep/core/modes.hpp"

namespace lockstep::detail::cuda {

/// One GPU's convolutions.
class Convolutions {
 public:
  /// Of `x`, `weight` and `y`, the pass writes one and reads the others.
  void run(const Launcher& launcher, ConvPass pass, const View& x, const View& weight,
           const View& y, const ConvGeometry& geometry, const Epilogue& epilogue = {}) {
    if (x.numel() == 0 || weight.numel() == 0 || y.numel() == 0) {
      fill(launcher,
           pass == ConvPass::forward         ? y
           : pass == ConvPass::backward_data ? x
                                             : weight,
           0);
      return apply_epilogue(launcher, y, 1, epilogue);
    }
    const ConvData data{x.data, weight.data, y.data, data_or_null<void>(epilogue.bias)};
    const ConvProblem problem{
        pass,
        x.dtype,
        {sizes_of(x), sizes_of(weight), sizes_of(y)},
        both(geometry.stride),
        both(geometry.padding),
        both(geometry.dilation),
        {alignment_of(x.data), alignment_of(weight.data), alignment_of(y.data),
         epilogue.bias != nullptr ? alignment_of(epilogue.bias->data) : 0},
        epilogue.relu,
        x.dtype == DType::float32 && modes().allow_tf32,
        modes().time_convolutions};
    // Grouped convolutions have engines of their own, which are worth more than a saved pass.
    if (problem.is_fused() && geometry.groups == 1 && try_run(launcher, problem, data)) return;
    if (try_run(launcher, problem.unfused(), data)) return apply_epilogue(launcher, y, 1, epilogue);
    constexpr const char* passes[] = {"result", "input's gradient", "weight's gradient"};
    fail<DeviceError>("conv2d: cuDNN has no plan on ", launcher.gpu().device(), " for the ",
                      passes[static_cast<int>(pass)], " with a ", x.dtype, " input of ", x.shape,
                      ", weight ", weight.shape, ", stride ", geometry.stride, ", padding ",
                      geometry.padding, " and dilation ", geometry.dilation, ": ", refusal_,
                      "; keep tensors below 2^31 elements, and use bfloat16 only on compute "
                      "capability 8.0 or newer");
  }

 private:
  static ConvProblem::Sizes sizes_of(const View& view) {
    return {view.shape[0], view.shape[1], view.shape[2], view.shape[3]};
  }
  static ConvProblem::Both both(Pair pair) { return {pair.height, pair.width}; }

  /// False if there is no plan.
  bool try_run(const Launcher& launcher, const ConvProblem& problem, const ConvData& data) {
    if (const std::optional<ConvPlan>* known = plans_.find(problem)) {
      if (!*known) return false;
      const Scratch workspace = launcher.scratch((*known)->workspace_bytes);
      check((*known)->try_run(handle(launcher), data, workspace.as()), "cudnnBackendExecute");
      return true;
    }
    PlanSearch search(launcher, handle(launcher), problem, data);
    std::optional<ConvPlan> plan = search.run();
    refusal_ = search.last_refusal();
    // That fusing is impossible is worth remembering. Any other failure may pass.
    if (!plan && !problem.is_fused()) return false;
    return plans_.add(launcher, problem, std::move(plan)).has_value();
  }

  cudnnHandle_t handle(const Launcher& launcher) {
    if (!handle_) {
      const std::lock_guard lock(blocking_call_mutex());
      Owned<cudnnHandle_t, cudnnDestroy> fresh;
      check(cudnnCreate(fresh.put()), "cudnnCreate");
      check(cudnnSetStream(fresh.get(), launcher.stream()), "cudnnSetStream");
      handle_ = std::move(fresh);
    }
    return handle_.get();
  }

  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  PlanCache<ConvProblem, std::optional<ConvPlan>> plans_;
  std::string refusal_;
};

}  // namespace lockstep::detail::cuda
