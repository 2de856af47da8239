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

/// While this lives, the calling thread flushes subnormal results to zero. The momentum of a weight
/// whose gradient stays zero would otherwise decay into the subnormals and remain there, and x86 is
/// a hundred times slower on those.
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
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    for_each_lane(count, [&](Index i) { step(weight[i], grad[i], state[i]...); });
  });
}

template <class T>
void update_entry(const UpdateRule& rule, const UpdateEntry& entry, T* weight) {
  const auto* grad = static_cast<const T*>(entry.grad);
  const auto state = [&](int i) { return static_cast<T*>(entry.state[i]); };
  switch (rule.kernel) {
    case UpdateKernel::sgd: {
      const math::SgdUpdate<T> step(rule, *entry.steps);
      if (rule.momentum == 0) return apply_update(step, entry.count, weight, grad);
      return apply_update(step, entry.count, weight, grad, state(0));
    }
    case UpdateKernel::adam: {
      const math::AdamUpdate<T> step(rule, *entry.steps);
      if (!rule.amsgrad) return apply_update(step, entry.count, weight, grad, state(0), state(1));
      return apply_update(step, entry.count, weight, grad, state(0), state(1), state(2));
    }
    case UpdateKernel::rmsprop: {
      const math::RmspropUpdate<T> step(rule);
      if (rule.centered) {
        return apply_update(step, entry.count, weight, grad, state(0), state(1), state(2));
      }
      if (rule.momentum == 0) return apply_update(step, entry.count, weight, grad, state(0));
      return apply_update(step, entry.count, weight, grad, state(0), state(1));
    }
    case UpdateKernel::adagrad: {
      const math::AdagradUpdate<T> step(rule, *entry.steps);
      return apply_update(step, entry.count, weight, grad, state(0));
    }
    case UpdateKernel::adadelta: {
      const math::AdadeltaUpdate<T> step(rule);
      return apply_update(step, entry.count, weight, grad, state(0), state(1));
    }
  }
}

inline void update(DType dtype, const UpdateRule& rule, std::span<const UpdateEntry> entries,
                   const float* skip_flag) {
  if (skip_flag != nullptr && *skip_flag != 0) return;
  // A rule without eps must not flush, or it would divide by a square that has become zero. Nor may
  // centered RMSprop, whose variance could then be negative.
  const FlushToZero flush(rule.kernel == UpdateKernel::sgd || (rule.eps > 0 && !rule.centered));
  with_floating(dtype, [&]<class T>() {
    using W = Wide<T>;
    constexpr bool has_master = !std::is_same_v<T, W>;
    for (const UpdateEntry& entry : entries) {
      ++*entry.steps;
      update_entry(rule, entry, static_cast<W*>(has_master ? entry.master : entry.weight));
      if constexpr (has_master) move_run<T, W>(entry.weight, 1, entry.master, 1, entry.count);
    }
  });
}

}  // namespace lockstep::detail::cpu
