#pragma once

#include <cstdint>

#include "lockstep/nn/arguments.hpp"
#include "lockstep/nn/inventory.hpp"

namespace lockstep::detail {

/// Records in the thread's context, for the length of one call, that a module is running. The
/// context keeps the outermost module's batch size, and under DetectAnomaly or `check_parallel`
/// the current module's name.
class ModuleScope {
 public:
  /// `rows` is the batch size of the call's arguments, or -1 if they have none. `stack_start` is
  /// found in the caller's own frame, so that all frames of `forward` lie below it.
  template <Module M>
  ModuleScope(const M& module, std::int64_t rows, const void* stack_start = stack_position())
      : ModuleScope(module.lockstep_state, rows, stack_start, &module,
                    [](const void* own) { return inventory_of(*static_cast<const M*>(own)); }) {}
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
  ~ModuleScope();

 private:
  /// `list(module)` is called only under DetectAnomaly or `check_parallel`.
  ModuleScope(const ModuleState& state, std::int64_t rows, const void* stack_start,
              const void* module, Inventory (*list)(const void*));

  Context before_;
  ModuleNames names_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/module_scope-inl.hpp"
#endif
