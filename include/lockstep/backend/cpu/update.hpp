#pragma once

#include <span>
#include <type_traits>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/update.hpp"

namespace lockstep::detail::cpu {

/// The momentum of a weight without a gradient decays into the subnormals and stays there, where
/// x86 is a hundred times slower. While this lives, such results are zero.
class FlushToZero {
#ifdef __x86_64__
 public:
  explicit FlushToZero(bool flush) {
    if (flush) _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON);
  }
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;
  ~FlushToZero() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
#else
 public:
  explicit FlushToZero(bool /*flush*/) {}
#endif
};

template <class T, class Update, class... State>
void apply_update(const Update& step, Index count, T* weight, const T* grad, State*... state) {
  vectorized<T>([=]() LOCKSTEP_INLINE {
    for_each_lane(count, [&](Index i) { step(weight[i], grad[i], state[i]...); });
  });
}

template <class T>
void update_slot(const UpdateRule& rule, const UpdateSlot& slot, T* weight) {
  const auto* grad = static_cast<const T*>(slot.grad);
  const auto state = [&](int i) { return static_cast<T*>(slot.state[i]); };
  if (rule.optimizer == Optimizer::sgd) {
    const math::SgdUpdate<T> step(rule, *slot.steps);
    if (rule.momentum == 0) return apply_update(step, slot.count, weight, grad);
    return apply_update(step, slot.count, weight, grad, state(0));
  }
  const math::AdamUpdate<T> step(rule, *slot.steps);
  if (!rule.amsgrad) return apply_update(step, slot.count, weight, grad, state(0), state(1));
  apply_update(step, slot.count, weight, grad, state(0), state(1), state(2));
}

inline void update(DType dtype, const UpdateRule& rule, std::span<const UpdateSlot> slots,
                   const float* skip_flag) {
  if (skip_flag != nullptr && *skip_flag != 0) return;
  // Without eps, Adam would divide by a flushed square.
  const FlushToZero flush(rule.optimizer == Optimizer::sgd || rule.eps > 0);
  const bool has_master = is_reduced_precision(dtype);
  for (const UpdateSlot& slot : slots) {
    ++*slot.steps;
    void* updated = has_master ? slot.master : slot.weight;
    with_wide(dtype, [&]<class T>() { update_slot(rule, slot, static_cast<T*>(updated)); });
    with_floating(dtype, [&]<class T>() {
      if constexpr (!std::is_same_v<T, Wide<T>>) {
        move_run<T, Wide<T>>(slot.weight, 1, slot.master, 1, slot.count);
      }
    });
  }
}

}  // namespace lockstep::detail::cpu
