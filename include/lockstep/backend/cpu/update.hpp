#pragma once

#include <span>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/update.hpp"

namespace lockstep::detail::cpu {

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
                   const float* veto) {
  if (veto != nullptr && *veto != 0) return;
  const bool has_master = dtype == DType::bfloat16;
  for (const UpdateSlot& slot : slots) {
    ++*slot.steps;
    void* updated = has_master ? slot.master : slot.weight;
    with_wide(dtype, [&]<class T>() { update_slot(rule, slot, static_cast<T*>(updated)); });
    if (has_master) move_run<bfloat16, float>(slot.weight, 1, slot.master, 1, slot.count);
  }
}

}  // namespace lockstep::detail::cpu
