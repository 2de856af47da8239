#pragma once

#include "lockstep/autograd/recompute_observer.hpp"

namespace lockstep::detail {

/// Hears of each operation on the threads where it is installed. `check_parallel` uses it to find
/// the first value that differs. While there is none, an operation pays for one test of a pointer.
class LOCKSTEP_VISIBLE OperationObserver {
 public:
  virtual ~OperationObserver() = default;

  /// `result` is fresh, and its kernel has been queued. The lists may hold undefined tensors.
  virtual void on_result(const char* operation, const Var& result, Vars inputs, Vars saved) = 0;
  /// A write in place is about to be queued. `source` may be undefined.
  virtual void on_write(const char* operation, const Var& target, const Var& source) = 0;
};

LOCKSTEP_VISIBLE inline OperationObserver*& operation_observer() {
  static thread_local constinit OperationObserver* current = nullptr;
  return current;
}

inline void observe_result(const char* operation, const Var& result, Vars inputs, Vars saved) {
  if (OperationObserver* observer = operation_observer()) {
    observer->on_result(operation, result, inputs, saved);
  }
  if (RecomputeObserver* run = recompute_observer())
    run->on_result(operation, result, inputs, saved);
}

inline void observe_write(const char* operation, const Var& target, const Var& source) {
  if (OperationObserver* observer = operation_observer()) {
    observer->on_write(operation, target, source);
  }
  if (RecomputeObserver* run = recompute_observer()) run->on_write(operation, target, source);
}

/// Tells a run of `recompute` that the next step depends on tensors which it does not list.
inline void note_read(const Var& x, const Var& other = {}) {
  if (RecomputeObserver* run = recompute_observer()) run->on_read({x, other});
}

/// Tells it of a kernel whose result gets to no call of `record` or `observed`, as is so for most
/// indices. `other` may be undefined.
inline void note_kernel(const char* operation, const Array& result, const Array& input,
                        const Array& other = {}) {
  RecomputeObserver* run = recompute_observer();
  if (run == nullptr) return;
  const Var second = other.defined() ? Var(other) : Var();
  run->on_result(operation, Var(result), {Var(input), second}, {});
}

/// Ends an operation that has no derivative, and so does not call `record`.
inline Var observed(const char* operation, Var result, Vars inputs = {}) {
  observe_result(operation, result, inputs, {});
  return result;
}

}  // namespace lockstep::detail
