#pragma once

#include <cstddef>
#include <string>

#include "lockstep/nn/computed_weight.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var& parameter_named(const char* operation, const Inventory& layer,
                                     const std::string& name) {
  for (const Inventory::TensorEntry& entry : layer.tensors) {
    if (entry.name == name && (*entry.handle)->role != Role::buffer) return *entry.handle;
  }
  std::string names;
  for (const Inventory::TensorEntry& entry : layer.distinct(Role::parameter)) {
    names += concat(names.empty() ? "" : ", ", entry.name);
  }
  fail(operation, ": the layer has no parameter '", name, "'; set .name to one of [", names, "]");
}

LOCKSTEP_INLINE void rename_entry(Inventory& inventory, std::size_t first, const std::string& from,
                                  const std::string& to) {
  for (std::size_t i = first; i < inventory.tensors.size(); ++i) {
    if (inventory.tensors[i].name == from) inventory.tensors[i].name = to;
  }
}

LOCKSTEP_INLINE std::string key_stem(const std::string& prefix, const std::string& name,
                                     bool parametrizations) {
  if (!parametrizations) return concat(prefix, name, "_");
  // The weight may belong to a child of the layer, whose path then comes first.
  const std::size_t own = name.rfind('.') + 1;
  return concat(prefix, name.substr(0, own), "parametrizations.", name.substr(own), ".");
}

}  // namespace lockstep::detail
