#pragma once

#include <utility>

#include "lockstep/core/config.hpp"

namespace lockstep {
namespace detail {

/// A thread's switches. Replicas take over their caller's for each call.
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

/// Gives a variable a value until the end of the scope.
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

/// While it lives, this thread and the replicas that it calls build no graph.
struct NoGrad : private detail::Scoped<bool> {
  NoGrad() : Scoped(detail::modes().record_graph, false) {}
};

/// While it lives, the first operation whose result or gradient is NaN throws. This waits for the
/// device after every operation.
struct DetectAnomaly : private detail::Scoped<bool> {
  DetectAnomaly() : Scoped(detail::modes().detect_anomaly, true) {}
};

/// While it lives, a GPU may round the inputs of float products and convolutions to TF32.
struct AllowTF32 : private detail::Scoped<bool> {
  explicit AllowTF32(bool allow = true) : Scoped(detail::modes().allow_tf32, allow) {}
};

/// While it lives, a GPU picks the plan for a new convolution by timing cuDNN's candidates. The
/// choice, and so the rounding, may then differ between runs.
struct TimeConvolutions : private detail::Scoped<bool> {
  explicit TimeConvolutions(bool time = true) : Scoped(detail::modes().time_convolutions, time) {}
};

/// While it lives, a GPU's convolutions may use cuDNN engines that add with atomics. They are often
/// the fastest, but their last bits differ from run to run.
struct AllowNondeterministic : private detail::Scoped<bool> {
  explicit AllowNondeterministic(bool allow = true)
      : Scoped(detail::modes().allow_nondeterministic, allow) {}
};

}  // namespace lockstep
