#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"
#include "lockstep/backend/math/update.hpp"

namespace lockstep::detail::cuda {

/// Updates many parameters in one launch, as a multi-tensor apply does. Each block takes one chunk
/// of one entry. The table of entries is passed in the kernel's arguments, which saves an upload.
template <class T>
struct UpdateBody {
  using W = Wide<T>;
  static constexpr int lanes = lanes_of<W>;
  static constexpr int max_entries = 56;
  static constexpr Index chunk = 8192;
  static constexpr bool is_register_bound = std::is_same_v<T, double>;

  UpdateRule rule;
  const float* skip_flag;
  Signals* signals;
  int count = 0;
  /// The first block of each entry, and then the end.
  unsigned first_blocks[max_entries + 1] = {};
  UpdateEntry entries[max_entries] = {};

  __device__ void operator()() const {
    if (signals->is_halted != 0 || (skip_flag != nullptr && *skip_flag != 0)) return;
    const int own = entry_of_block();
    const UpdateEntry& entry = entries[own];
    const Index first = Index{blockIdx.x - first_blocks[own]} * chunk;
    auto* adam = shared_cells<math::AdamUpdate<W>>();
    const Index step = *entry.steps + 1;
    // The bias corrections need `pow` in double, which is slow, so one thread computes them into
    // shared memory. The barrier in `is_last_block` comes before the other threads read them.
    if (threadIdx.x == 0 && rule.kernel == UpdateKernel::adam) *adam = {rule, step};
    // The last block to arrive raises the step counts, since all others have read theirs by then.
    if (is_last_block(signals->tickets, gridDim.x) && static_cast<int>(threadIdx.x) < count) {
      ++*entries[threadIdx.x].steps;
    }
    switch (rule.kernel) {
      case UpdateKernel::sgd: {
        const math::SgdUpdate<W> update(rule, step);
        return rule.momentum != 0 ? apply<1>(update, entry, first) : apply<0>(update, entry, first);
      }
      case UpdateKernel::adam: {
        const math::AdamUpdate<W> update = *adam;
        return rule.amsgrad ? apply<3>(update, entry, first) : apply<2>(update, entry, first);
      }
      case UpdateKernel::rmsprop: {
        const math::RmspropUpdate<W> update(rule);
        if (rule.centered) return apply<3>(update, entry, first);
        return rule.momentum != 0 ? apply<2>(update, entry, first) : apply<1>(update, entry, first);
      }
      case UpdateKernel::adagrad: return apply<1>(math::AdagradUpdate<W>(rule, step), entry, first);
      case UpdateKernel::adadelta: return apply<2>(math::AdadeltaUpdate<W>(rule), entry, first);
    }
  }

  __device__ int entry_of_block() const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_blocks[middle] <= blockIdx.x ? low : high) = middle;
    }
    return low;
  }

  template <int States, class Update>
  __device__ static void apply(const Update& update, const UpdateEntry& entry, Index first) {
    constexpr bool has_master = !std::is_same_v<T, W>;
    W* weights = static_cast<W*>(has_master ? entry.master : entry.weight);
    const auto* grads = static_cast<const W*>(entry.grad);
    const Index end = first + chunk < entry.count ? first + chunk : entry.count;
    LOCKSTEP_NO_UNROLL
    for (Index i = first + threadIdx.x * lanes; i < end; i += block_threads * lanes) {
      const int used = lanes_before(end, i, lanes);
      Pack<W> weight = load<lanes>(weights + i, used, access_to(weights));
      const Pack<W> grad = load<lanes>(grads + i, used, access_to(grads));
      [[maybe_unused]] Pack<W> state[3];
      LOCKSTEP_UNROLL
      for (int k = 0; k != States; ++k) {
        const W* values = static_cast<W*>(entry.state[k]);
        state[k] = load<lanes>(values + i, used, access_to(values));
      }
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        if constexpr (States == 0) update(weight[lane], grad[lane]);
        if constexpr (States == 1) update(weight[lane], grad[lane], state[0][lane]);
        if constexpr (States == 2) update(weight[lane], grad[lane], state[0][lane], state[1][lane]);
        if constexpr (States == 3) {
          update(weight[lane], grad[lane], state[0][lane], state[1][lane], state[2][lane]);
        }
      }
      LOCKSTEP_UNROLL
      for (int k = 0; k != States; ++k) {
        W* values = static_cast<W*>(entry.state[k]);
        store(values + i, used, access_to(values), state[k]);
      }
      store(weights + i, used, access_to(weights), weight);
      if constexpr (has_master) {
        T* rounded = static_cast<T*>(entry.weight);
        store(rounded + i, used, access_to(rounded), converted<T>(weight));
      }
    }
  }

  template <class U>
  __device__ static Access access_to(const U* data) {
    return {1, reinterpret_cast<std::uintptr_t>(data) % alignof(Pack<U, lanes>) == 0};
  }
};

/// Copies the abort state from mapped host memory to the device before an update. If each block
/// read the host's memory itself, an abort during the kernel could stop some blocks and not others.
struct NoticeAbortBody {
  Signals* signals;
  AbortCheck check;

  __device__ void operator()() const {
    if (threadIdx.x == 0) signals->is_halted = check.is_aborted() ? 1 : 0;
  }
};

inline void update(const Launcher& launcher, DType dtype, const UpdateRule& rule,
                   std::span<const UpdateEntry> entries, const float* skip_flag) {
  Gpu& gpu = launcher.gpu();
  if (gpu.may_be_aborted.exchange(false)) {
    try {
      launcher.for_each(1, NoticeAbortBody{gpu.signals(), abort_check(gpu)});
    } catch (...) {
      gpu.may_be_aborted.store(true);
      throw;
    }
  }
  with_floating(dtype, [&]<class T>() {
    using Body = UpdateBody<T>;
    for (std::size_t done = 0; done < entries.size();) {
      Body body{rule, skip_flag, gpu.signals()};
      for (; body.count < Body::max_entries && done < entries.size(); ++body.count, ++done) {
        const Index blocks = std::max<Index>(ceil_div(entries[done].count, Body::chunk), 1);
        body.entries[body.count] = entries[done];
        body.first_blocks[body.count + 1] =
            body.first_blocks[body.count] + static_cast<unsigned>(blocks);
      }
      launcher.launch(body.first_blocks[body.count], 1,
                      shared_header_bytes + sizeof(math::AdamUpdate<Wide<T>>), body);
    }
  });
}

/// Writes 1 to `flag` if a kernel on this GPU has found a fault or the work was aborted, and else
/// 0.
struct ReadFaultBody {
  float* flag;
  const Signals* signals;
  AbortCheck check;

  __device__ void operator()() const {
    if (threadIdx.x == 0) *flag = signals->has_fault != 0 || check.is_aborted() ? 1.F : 0.F;
  }
};

}  // namespace lockstep::detail::cuda
