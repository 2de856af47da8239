#pragma once

#include <cstdint>
#include <string>

#include "lockstep/autograd/observer.hpp"
#include "lockstep/nn/module_scope.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ModuleScope::ModuleScope(const ModuleState& state, std::int64_t rows,
                                         const void* stack_start, const void* module,
                                         Inventory (*list)(const void*))
    : before_(context()) {
  if (modes().detect_anomaly || operation_observer() != nullptr) {
    // An enclosing call has usually named this module, as one of its children.
    if (before_.module_names == nullptr || !before_.module_names->contains(&state)) {
      for (const Inventory::ModuleEntry& entry : list(module).modules) {
        const std::string type = short_type_name(*entry.type);
        names_[entry.state] = entry.name.empty() ? type : concat("'", entry.name, "' (", type, ")");
      }
      context().module_names = &names_;
    }
    context().module = &context().module_names->at(&state);
  }
  if (before_.unwrapped_batch < 0) context().unwrapped_batch = rows;
  if (before_.call.sequence_nr == 0)
    context().call = OutermostCall{next_sequence_nr(), stack_start};
}

LOCKSTEP_INLINE ModuleScope::~ModuleScope() { context() = before_; }

}  // namespace lockstep::detail
