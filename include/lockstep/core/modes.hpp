#pragma once

#include <utility>

#include "lockstep/core/config.hpp"

namespace lockstep {
namespace detail {

/// The per-thread settings that the guards below change. For each parallel apply, the replicas'
/// threads copy the settings of the calling thread.
struct Modes {
  bool record_graph = true;
  bool detect_anomaly = false;
  bool allow_tf32 = false;
  bool time_convolutions = false;
  bool allow_nondeterministic = false;
};

LOCKSTEP_VISIBLE inline Modes& modes() {
  static thread_local constinit Modes current;
  return current;
}

/// Sets a variable, and restores its previous value at the end of the scope.
template <class T>
class [[nodiscard]] Scoped {
 public:
  Scoped(T& variable, T value)
      : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = std::move(before_); }

 private:
  T& variable_;
  T before_;
};

}  // namespace detail

/// While this guard lives, the thread and the replicas that it calls build no graph. Their results
/// then require no gradient.
/// ```cpp
/// const ls::NoGrad no_grad;
/// ```
struct NoGrad : private detail::Scoped<bool> {
  NoGrad() : Scoped(detail::modes().record_graph, false) {}
};

/// While this guard lives, the first operation whose result or gradient is NaN throws. The check
/// waits for the device after every operation. It covers this thread and the replicas that it
/// calls.
struct DetectAnomaly : private detail::Scoped<bool> {
  DetectAnomaly() : Scoped(detail::modes().detect_anomaly, true) {}
};

/// While this guard lives, a GPU may round the inputs of float matrix products and convolutions to
/// TF32. It covers this thread and the replicas that it calls, and must cover `backward()` to
/// affect the gradients. An argument of false turns it off for the scope.
struct AllowTF32 : private detail::Scoped<bool> {
  explicit AllowTF32(bool allow = true) : Scoped(detail::modes().allow_tf32, allow) {}
};

/// While this guard lives, a GPU picks the plan for a new convolution by timing cuDNN's candidates.
/// The choice, and with it the rounding, may then differ between runs. Its scope is as for
/// `AllowTF32`.
struct TimeConvolutions : private detail::Scoped<bool> {
  explicit TimeConvolutions(bool time = true) : Scoped(detail::modes().time_convolutions, time) {}
};

/// While this guard lives, a GPU's convolutions may use cuDNN engines that add with atomics. Those
/// engines are often the fastest, but the last bits of their results differ from run to run. The
/// same goes for the backward of attention, which then needs less memory. Its scope is as for
/// `AllowTF32`.
struct AllowNondeterministic : private detail::Scoped<bool> {
  explicit AllowNondeterministic(bool allow = true)
      : Scoped(detail::modes().allow_nondeterministic, allow) {}
};

}  // namespace lockstep
