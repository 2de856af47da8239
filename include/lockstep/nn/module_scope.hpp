#pragma once

#include <cstdint>

#include "lockstep/nn/inventory.hpp"

namespace lockstep::detail {

/// Records in the thread's context, for the length of one call, that a module is running. The
/// context keeps the outermost module's batch size, and under DetectAnomaly or `check_parallel`
/// the current module's name.
class ModuleScope {
 public:
  /// `rows` is the batch size of the call's arguments, or -1 if they have none.
  template <Module M>
  ModuleScope(const M& module, std::int64_t rows)
      : ModuleScope(module.lockstep_state, rows, &module,
                    [](const void* own) { return inventory_of(*static_cast<const M*>(own)); }) {}
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
  ~ModuleScope();

 private:
  /// `list(module)` is called only under DetectAnomaly or `check_parallel`.
  ModuleScope(const ModuleState& state, std::int64_t rows, const void* module,
              Inventory (*list)(const void*));

  Context before_;
  ModuleNames names_;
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
    if constexpr (TensorLike<typename Argument::value_type>) {
      // A vector that `along` or `whole` has marked is not a list of samples.
      const auto first = argument.begin();
      if (first != argument.end() && first->defined() && var(*first).sharding().is_explicit) {
        return rows_of(*first);
      }
    }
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

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/module_scope-inl.hpp"
#endif
