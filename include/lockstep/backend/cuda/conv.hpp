#pragma once

#include <cudnn.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/conv_search.hpp"
#include "lockstep/backend/cuda/conv_split.hpp"
#include "lockstep/backend/cuda/cudnn_handle.hpp"
#include "lockstep/backend/cuda/epilogue.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/map.hpp"
#include "lockstep/backend/cuda/plan_cache.hpp"
#include "lockstep/backend/cuda/widened.hpp"
#include "lockstep/core/modes.hpp"

namespace lockstep::detail::cuda {

/// Runs one GPU's convolutions through cuDNN. A call is split if its batch is too large
/// (conv_split.hpp), widened if the GPU lacks its type (widened.hpp), and then described as a
/// `ConvProblem` (conv_graph.hpp). The first call with each problem searches for a plan
/// (conv_search.hpp), which is cached. The caller's `Launcher` holds the lock that guards the
/// handle and the cache.
class Convolutions {
 public:
  /// Queues one pass. It writes `y` (forward), `x` (backward data) or `weight` (backward filter),
  /// and reads the other two.
  void run(const Launcher& launcher, ConvPass pass, const View& x, const View& weight,
           const View& y, const ConvGeometry& geometry, const Epilogue& epilogue = {}) {
    const ConvCall call{pass, x, weight, y, geometry, epilogue};
    if (x.numel() == 0 || weight.numel() == 0 || y.numel() == 0) {
      fill(launcher, call.output(), 0);
      return apply_epilogue(launcher, y, 1, epilogue);
    }
    const Index images = x.shape[0];
    const Index step = images_in_piece(images, std::max(x.numel(), y.numel()) / images);
    if (step == images) return run_at_once(launcher, call);
    if (pass == ConvPass::backward_filter) return sum_weight_gradients(launcher, call, step);
    for (Index first = 0; first < images; first += step) {
      run_at_once(launcher, call.piece(first, step));
    }
  }

 private:
  struct ConvCall {
    ConvPass pass;
    View x;
    View weight;
    View y;
    ConvGeometry geometry;
    Epilogue epilogue;

    const View& output() const {
      return pass == ConvPass::forward ? y : pass == ConvPass::backward_data ? x : weight;
    }

    ConvCall piece(Index first, Index most_images) const {
      ConvCall part = *this;
      const Index images = std::min(most_images, x.shape[0] - first);
      narrow_view(part.x, 0, first, images);
      narrow_view(part.y, 0, first, images);
      return part;
    }
  };

  /// Computes the weight's gradient for a batch that is split. Each piece gives one term, and the
  /// terms are added in float or double.
  void sum_weight_gradients(const Launcher& launcher, const ConvCall& call, Index step) {
    const Scratch memory = launcher.scratch(static_cast<Index>(extent_bytes(call.weight)));
    const Widened total(launcher, &call.weight, false);
    fill(launcher, *total, 0);
    for (Index first = 0; first < call.x.shape[0]; first += step) {
      ConvCall piece = call.piece(first, step);
      piece.weight.data = memory.as();
      run_at_once(launcher, piece);
      const Widened term(launcher, &piece.weight, true);
      const Operand operands[] = {{.view = total.get()}, {.view = term.get()}};
      map(launcher, math::Functions::index_of<math::Add>(), *total, operands);
    }
    total.store();
  }

  void run_at_once(const Launcher& launcher, const ConvCall& call) {
    if (!needs_widening(call.x.dtype, launcher.gpu())) return run_in_own_type(launcher, call);
    const Widened x(launcher, &call.x, call.pass != ConvPass::backward_data);
    const Widened weight(launcher, &call.weight, call.pass != ConvPass::backward_filter);
    const Widened y(launcher, &call.y, call.pass != ConvPass::forward);
    const Widened bias(launcher, call.epilogue.bias, true);
    const ConvCall in_float{
        call.pass, *x, *weight, *y, call.geometry, {bias.get(), call.epilogue.relu}};
    run_in_own_type(launcher, in_float);
    copy(launcher, call.output(), in_float.output());
  }

  void run_in_own_type(const Launcher& launcher, const ConvCall& call) {
    const ConvData data{call.x.data, call.weight.data, call.y.data,
                        data_or_null<void>(call.epilogue.bias)};
    const Epilogue fused = fusable_part(call.epilogue, call.x.dtype);
    const ConvProblem problem = problem_of(call, fused);
    // A grouped convolution is never fused. cuDNN has special engines for the unfused form, which
    // gain more than fusing would.
    if (problem.is_fused() && call.geometry.groups == 1 && try_run(launcher, problem, data)) {
      return apply_epilogue(launcher, call.y, 1, rest_after(fused, call.epilogue));
    }
    if (!try_run(launcher, problem.unfused(), data)) refuse(launcher, call);
    apply_epilogue(launcher, call.y, 1, call.epilogue);
  }

  static ConvProblem problem_of(const ConvCall& call, const Epilogue& fused) {
    return {call.pass,
            call.x.dtype,
            call.x.dims() - 2,
            {sizes_of(call.x), sizes_of(call.weight), sizes_of(call.y)},
            sides_of(call.geometry.depth_stride, call.geometry.stride),
            sides_of(call.geometry.depth_padding, call.geometry.padding),
            sides_of(call.geometry.depth_dilation, call.geometry.dilation),
            {alignment_of(call.x.data), alignment_of(call.weight.data), alignment_of(call.y.data),
             fused.bias != nullptr ? alignment_of(fused.bias->data) : 0},
            fused.relu,
            may_use_tf32(call.x.dtype),
            modes().time_convolutions,
            modes().allow_nondeterministic};
  }
  static ConvProblem::Sizes sizes_of(const View& view) {
    Shape shape = view.shape;
    if (shape.dims() == 4) shape.insert(2, 1);
    return {shape[0], shape[1], shape[2], shape[3], shape[4]};
  }
  static ConvProblem::Sides sides_of(Index depth, Pair pair) {
    return {depth, pair.height, pair.width};
  }

  /// Runs the problem with its cached plan, or searches for one. Returns false if there is none. If
  /// the cached plan's workspace no longer fits, the plan is replaced, because each failed
  /// allocation empties the allocator's cache and waits for the GPU.
  bool try_run(const Launcher& launcher, const ConvProblem& problem, const ConvData& data) {
    unavailable_bytes_ = PlanSearch::no_shortage;
    if (const std::optional<ConvPlan>* known = plans_.find(problem)) {
      if (!*known) return false;
      if (const std::optional<Scratch> workspace = (*known)->try_workspace(launcher)) {
        (*known)->run(handle_.get(launcher), data, workspace->as());
        return true;
      }
      unavailable_bytes_ = (*known)->workspace_bytes;
    }
    PlanSearch search(launcher, handle_.get(launcher), problem, data, unavailable_bytes_);
    std::optional<ConvPlan> plan = search.run();
    refusal_ = search.last_refusal();
    unavailable_bytes_ = search.unavailable_bytes();
    // A failed search is cached only for a fused problem, which has the unfused one to fall back
    // on. An unfused problem is searched again next time, when there may be more memory.
    if (!plan && !problem.is_fused()) return false;
    return plans_.add(launcher, problem, std::move(plan)).has_value();
  }

  [[noreturn]] void refuse(const Launcher& launcher, const ConvCall& call) const {
    constexpr const char* passes[] = {"result", "input's gradient", "weight's gradient"};
    const ConvGeometry& g = call.geometry;
    const auto shown = [&](Index depth, Pair pair) {
      if (call.x.dims() == 4) return concat(pair);
      return concat("(", depth, ", ", pair.height, ", ", pair.width, ")");
    };
    const std::string what =
        concat("conv", call.x.dims() - 2, "d: cuDNN has no plan on ", launcher.gpu().device(),
               " for the ", passes[static_cast<int>(call.pass)], " with a ", call.x.dtype,
               " input of ", call.x.shape, ", weight ", call.weight.shape, ", stride ",
               shown(g.depth_stride, g.stride), ", padding ", shown(g.depth_padding, g.padding),
               " and dilation ", shown(g.depth_dilation, g.dilation), ": ");
    if (unavailable_bytes_ != PlanSearch::no_shortage) {
      fail<OutOfMemory>(what, "there is no memory for a workspace of ", unavailable_bytes_,
                        " bytes. ",
                        launcher.allocator().advice(launcher.gpu().device(),
                                                    static_cast<std::size_t>(unavailable_bytes_)));
    }
    fail<DeviceError>(what, refusal_,
                      "; keep each image and the weight below 2^31 elements, and check that this "
                      "cuDNN supports the GPU");
  }

  CudnnHandle handle_;
  PlanCache<ConvProblem, std::optional<ConvPlan>> plans_;
  /// These two say why the latest search found nothing, for the error message.
  std::string refusal_;
  Index unavailable_bytes_ = PlanSearch::no_shortage;
};

}  // namespace lockstep::detail::cuda
