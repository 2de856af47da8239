#pragma once

#include <cudnn.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/backend/cuda/attention_memory.hpp"
#include "lockstep/backend/cuda/attention_trial.hpp"
#include "lockstep/backend/cuda/cudnn_handle.hpp"
#include "lockstep/backend/cuda/plan_cache.hpp"
#include "lockstep/backend/cuda/transfers.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/core/warning.hpp"

namespace lockstep::detail::cuda {

/// Runs one GPU's attention through cuDNN. A call is described as an `AttentionProblem`
/// (attention_problem.hpp). The first call with each problem builds a plan (attention_plan.hpp) and
/// checks it against the tiled form (attention_trial.hpp). Each call then pads its tensors and
/// prepares its masks (attention_memory.hpp), and runs the plan. A pass returns false if the tiled
/// form must run in its place.
class CudnnAttention {
 public:
  CudnnAttention(Gpu& gpu, DeviceAllocator& allocator, HostTransfers& transfers)
      : gpu_(gpu), allocator_(allocator), transfers_(transfers) {}

  bool accepts_forward(const AttentionInputs& in) const {
    // NVIDIA's own front end avoids the attention of 9.10.0 and 9.10.1. Earlier releases need other
    // graphs.
    return suits_cudnn(in, AttentionPass::forward, compute_major()) && cudnnGetVersion() >= 91002;
  }

  /// The gradient of a mask is left to the tiled form.
  bool accepts_backward(const AttentionGradients& wanted, const AttentionInputs& in) const {
    return !wanted.mask && suits_cudnn(in, backward_pass(), compute_major());
  }

  bool forward(const View& out, const View& statistics, const AttentionInputs& in) {
    const std::lock_guard lock(mutex_);
    return run(AttentionCall{AttentionPass::forward, in, out, by_row(statistics, out)});
  }

  bool backward(const AttentionGradients& wanted, const View& grad, const View& out,
                const View& statistics, const AttentionInputs& in) {
    // cuDNN always writes all three gradients.
    const auto memory_for = [&](const std::optional<View>& gradient, const View& input) {
      if (gradient) return Array{*gradient};
      return empty_array(input.shape, input.dtype, gpu_.device());
    };
    const Array dquery = memory_for(wanted.query, in.query);
    const Array dkey = memory_for(wanted.key, in.key);
    const Array dvalue = memory_for(wanted.value, in.value);
    Array dout{grad};
    if (!has_strides(grad, out.strides) || !has_aligned_rows(grad)) {
      dout = empty_array(out.shape, out.strides, out.dtype, gpu_.device());
      dout.queue().copy(dout, grad);
    }
    const std::lock_guard lock(mutex_);
    return run(AttentionCall{backward_pass(), in, out, by_row(statistics, out), dout, dquery, dkey,
                             dvalue});
  }

 private:
  enum class Verdict : std::uint8_t { unchecked, good, refused };

  /// A refused plan is kept too, since queued work may need it, and so that it is not built again.
  struct Entry {
    std::optional<AttentionPlan> plan;
    Verdict verdict = Verdict::unchecked;
  };

  static AttentionPass backward_pass() {
    return modes().allow_nondeterministic ? AttentionPass::atomic_backward
                                          : AttentionPass::repeatable_backward;
  }

  static View by_row(const View& statistics, const View& out) {
    const Shape shape{out.shape[0], out.shape[1], out.shape[2], 1};
    return {statistics.data, statistics.dtype, shape, row_major_strides(shape)};
  }

  bool run(const AttentionCall& call) {
    const AttentionProblem problem(call);
    Entry& entry = entry_for(problem, call);
    try {
      if (entry.verdict == Verdict::unchecked) {
        const std::uint64_t segments = allocator_.segments_added();
        check_plan(entry, problem, call);
        // The trial's memory would otherwise stay in the cache, where NCCL cannot use it.
        allocator_.free_idle_segments_after(segments);
      }
      return entry.verdict == Verdict::good && execute(entry, problem, call);
    } catch (const OutOfMemory&) {
      // The plan is not tried again, because each failed allocation empties the allocator's cache
      // and waits for the GPU.
      refuse(entry, call, "has no room in memory",
             call.pass == AttentionPass::repeatable_backward
                 ? "use a smaller batch, or AllowNondeterministic"
                 : "use a smaller batch");
      return false;
    }
  }

  Entry& entry_for(const AttentionProblem& problem, const AttentionCall& call) {
    auto& plans = call.is_forward() ? forward_plans_ : backward_plans_;
    if (Entry* known = plans.find(problem)) return *known;
    const Launcher launcher(gpu_, allocator_);
    std::string refusal;
    Entry entry{AttentionPlan::build(handle_.get(launcher), problem, refusal)};
    if (!entry.plan) {
      refuse(entry, call, concat("has no plan: ", refusal),
             "check that this cuDNN supports the GPU, and can load NVRTC");
    }
    return plans.add(launcher, problem, std::move(entry));
  }

  void check_plan(Entry& entry, const AttentionProblem& problem, const AttentionCall& call) {
    AttentionTrial trial(gpu_.device(), call);
    if (!call.is_forward()) {
      AttentionCall before = trial.call();
      before.pass = AttentionPass::forward;
      if (!run(before)) return;
    }
    if (execute(entry, problem, trial.call())) {
      const Scratch differs = cleared_flag();
      trial.compare(gpu_, allocator_, differs.as<int>());
      if (!is_set(differs)) entry.verdict = Verdict::good;
    }
    if (entry.verdict == Verdict::unchecked) {
      refuse(entry, call, "gives other numbers than the tiled form", "try another cuDNN release");
    }
  }

  bool execute(Entry& entry, const AttentionProblem& problem, const AttentionCall& call) {
    const AttentionMemory memory(gpu_, allocator_, problem, call);
    if (!try_run(entry, call, memory.data())) return false;
    memory.store();
    if (!call.is_forward() || !call.in.mask) return true;
    // An added mask can make a whole row of scores huge, as the lowest float does. cuDNN's single
    // statistic then loses the row's weights, and only the GPU can tell whether that has happened.
    const bool is_added = call.in.mask->dtype != DType::boolean;
    const Scratch has_huge_row = is_added ? cleared_flag() : Scratch();
    clear_hidden_rows({gpu_, allocator_}, call.out, call.statistics, memory.first_seen(), call.in,
                      has_huge_row.as<int>());
    return !is_added || !is_set(has_huge_row);
  }

  bool try_run(Entry& entry, const AttentionCall& call, const AttentionData& data) {
    if (!entry.plan) return false;
    const Launcher launcher(gpu_, allocator_);
    const cudnnStatus_t status = entry.plan->try_run(launcher, handle_.get(launcher), data);
    if (is_unsupported(status) || may_be_engine_specific(status)) {
      refuse(entry, call, concat("does not run: ", explain(status)), "try another cuDNN release");
      return false;
    }
    check(status, "cudnnBackendExecute");
    return true;
  }

  static void refuse(Entry& entry, const AttentionCall& call, const std::string& cause,
                     const char* cure) {
    entry.verdict = Verdict::refused;
    warn_once(concat("scaled_dot_product_attention: cuDNN's ",
                     call.is_forward() ? "forward" : "backward", " for a query of ",
                     call.in.query.shape, " and a key of ", call.in.key.shape, " ", cause,
                     "; the slower tiled form runs in its place; for speed, ", cure));
  }

  Scratch cleared_flag() {
    Scratch flag(allocator_, sizeof(int));
    gpu_.compute.zero(flag.as(), sizeof(int));
    return flag;
  }

  /// Waits for the GPU, with a deadline. The faults of other kernels are left to the next wait.
  bool is_set(const Scratch& flag) {
    int value = 0;
    transfers_.download(&value, flag.as(), sizeof value);
    return value != 0;
  }

  int compute_major() const {
    int major = 0;
    check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu_.index),
          "cudaDeviceGetAttribute");
    return major;
  }

  Gpu& gpu_;
  DeviceAllocator& allocator_;
  HostTransfers& transfers_;
  /// Guards the plans during a pass, which consists of several operations. Take it before the
  /// GPU's mutex.
  HangAwareMutex mutex_;
  CudnnHandle handle_;
  /// The passes have a cache each, since checking a backward plan may add a forward one.
  PlanCache<AttentionProblem, Entry> forward_plans_;
  PlanCache<AttentionProblem, Entry> backward_plans_;
};

}  // namespace lockstep::detail::cuda
