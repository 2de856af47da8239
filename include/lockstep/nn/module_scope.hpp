#pragma once

#include <cstdint>
#include <memory>

#include "lockstep/autograd/observer.hpp"
#include "lockstep/nn/inventory.hpp"

namespace lockstep::detail {

/// Records in the thread's context, for the length of one call, that a module is running. The
/// context keeps the outermost module's batch size, and under DetectAnomaly or `check_parallel`
/// the current module's name.
class ModuleScope {
 public:
  /// `rows` is the batch size of the call's arguments, or -1 if they have none.
  template <Module M>
  ModuleScope(const M& module, std::int64_t rows) : before_(context()) {
    const bool needs_names = modes().detect_anomaly || operation_observer() != nullptr;
    if (needs_names && !enter(module.lockstep_state)) {
      names_ = std::make_unique<ModuleNames>(names_of_modules(inventory_of(module)));
      context().module_names = names_.get();
      enter(module.lockstep_state);
    }
    if (before_.unwrapped_batch < 0) context().unwrapped_batch = rows;
  }
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
  ~ModuleScope() { context() = before_; }

 private:
  /// Makes this module the one that DetectAnomaly names. Returns false if no enclosing call has
  /// listed it, in which case the caller lists this module and its children.
  static bool enter(const ModuleState& state) {
    const ModuleNames* known = context().module_names;
    if (known == nullptr || !known->contains(&state)) return false;
    context().module = &known->at(&state);
    return true;
  }

  Context before_;
  std::unique_ptr<ModuleNames> names_;
};

/// Returns the size along which `DataParallel` would split this argument, or -1 if it would not.
template <class Argument>
std::int64_t rows_of(const Argument& argument) {
  if constexpr (TensorLike<Argument>) {
    if (!argument.defined() || argument.dim() == 0) return -1;
    const Sharding& sharding = var(argument).sharding();
    if (!sharding.is_explicit) return var(argument).shape()[0];
    return sharding.kind == Sharding::shard ? var(argument).shape()[sharding.dim] : -1;
  } else if constexpr (requires { argument.lockstep_rows(); }) {
    return argument.lockstep_rows();
  } else if constexpr (is_sequence<Argument>) {
    return static_cast<std::int64_t>(argument.size());
  } else {
    return -1;
  }
}

/// Returns the batch size of the first argument that has one, or -1.
template <class... Arguments>
std::int64_t first_rows_of(const Arguments&... arguments) {
  std::int64_t rows = -1;
  static_cast<void>((((rows = rows_of(arguments)) >= 0) || ...));
  return rows;
}

}  // namespace lockstep::detail
