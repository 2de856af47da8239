#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <typeinfo>
#include <vector>

#include "lockstep/core/warning.hpp"
#include "lockstep/nn/inventory.hpp"
#include "lockstep/replica/replay.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string short_type_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> full(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), &std::free);
  const std::string name = full != nullptr ? full.get() : type.name();
  const std::string stem = name.substr(0, name.find('<'));
  return stem.substr(stem.rfind(':') + 1);
}

LOCKSTEP_INLINE std::vector<Inventory::TensorEntry> Inventory::distinct(Role role) const {
  std::set<const Variable*> seen;
  std::vector<TensorEntry> found;
  for (const TensorEntry& entry : tensors) {
    const Var& state = *entry.handle;
    if (state->role == role && seen.insert(state.identity()).second) found.push_back(entry);
  }
  return found;
}

LOCKSTEP_INLINE void Inventory::label_tensors() const {
  warn_of_broken_ties();
  for (const Role role : {Role::parameter, Role::buffer}) {
    for (const TensorEntry& entry : distinct(role)) {
      std::string& label = entry.handle->array().storage->label;
      if (entry.name.size() > label.size()) label = entry.name;
    }
  }
}

LOCKSTEP_INLINE void Inventory::warn_of_broken_ties() const {
  if (former_.empty()) return;
  std::map<std::uint64_t, std::size_t> holders;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    holders.emplace(parameter_id(*tensors[i].handle), i);
  for (const auto& [index, id] : former_) {
    const TensorEntry& replaced = tensors[index];
    const TensorEntry& other = tensors[holders.emplace(id, index).first->second];
    if (replaced.handle->identity() == other.handle->identity()) continue;
    warn_once(concat("'", replaced.name, "', of shape ", replaced.handle->shape(),
                     ", has been replaced, and is no longer tied to '", other.name, "', of shape ",
                     other.handle->shape(), "; assign one to the other to tie them again, or, to ",
                     "untie them on purpose, assign {} to the parameter before replacing it"));
    return;  // One assignment to a block may part hundreds of parameters.
  }
}

LOCKSTEP_INLINE void Inventory::set_training(bool is_training) const {
  if (is_recomputing()) return;  // A rerun is told the first run's modes.
  for (const ModuleEntry& entry : modules) entry.state->is_training = is_training;
}

LOCKSTEP_INLINE void Inventory::set_parameters_require_grad(bool wanted) const {
  for (const TensorEntry& entry : distinct(Role::parameter))
    set_requires_grad(*entry.handle, wanted);
}

LOCKSTEP_INLINE void Inventory::move_to(Device device) const {
  queue_of(device);
  for (const TensorEntry& entry : tensors) move_state("to", *entry.handle, device);
}

LOCKSTEP_INLINE void Inventory::clear_gradients() const {
  for (const TensorEntry& entry : tensors) {
    if (AccumulateGrad* leaf = entry.handle->leaf()) leaf->sink().clear();
  }
}

LOCKSTEP_INLINE void Inventory::add_former(const FormerParameters& former) {
  for (const std::uint64_t id : former.ids) {
    if (id != 0) former_.emplace_back(tensors.size(), id);
  }
}

LOCKSTEP_INLINE void Inventory::add_tensor(const std::string& name, Var& handle) {
  if (handle.defined()) tensors.push_back({name, &handle});
}

LOCKSTEP_INLINE std::string Inventory::add_module(const std::string& name, ModuleState& state,
                                                  const std::type_info& type, const void* module) {
  modules.push_back({name, &state, &type, module, nullptr});
  return name.empty() ? name : name + ".";
}

}  // namespace lockstep::detail
