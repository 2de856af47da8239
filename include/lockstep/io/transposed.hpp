#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/nn/inventory.hpp"

// The option `transpose` of `save` and `load`, which lists the ends of a module's names.
namespace lockstep::detail::io {

/// Whether the last members in `name` are `end`: "h.0.fc.weight" ends with "fc.weight", and
/// "h.0.c_fc.weight" does not.
inline bool ends_with_members(const std::string& name, const std::string& end) {
  return ("." + name).ends_with("." + end);
}

/// Throws unless each of `ends` names at least one tensor, and only matrices. A misspelt name would
/// otherwise go unnoticed where the matrix is square.
inline void check_transposed(const Inventory& module, const std::vector<std::string>& ends) {
  for (const std::string& end : ends) {
    bool is_found = false;
    for (const auto& [name, handle] : module.tensors) {
      if (!ends_with_members(name, end)) continue;
      is_found = true;
      if (handle->dims() == 2) continue;
      fail<CheckpointError>(".transpose has '", end, "', but '", name, "' has shape ",
                            handle->shape(), "; list only matrices");
    }
    if (is_found) continue;
    fail<CheckpointError>(".transpose has '", end, "', but no name in the module ends with that; ",
                          "give the last members of a name, such as \"fc.weight\"");
  }
}

inline bool is_transposed(const std::string& name, const std::vector<std::string>& ends) {
  return std::ranges::any_of(ends, [&](const auto& end) { return ends_with_members(name, end); });
}

/// Returns a view of `array` that has the file's order of dimensions.
inline Array as_stored(Array array, bool transposes) {
  if (transposes) {
    std::swap(array.shape[0], array.shape[1]);
    std::swap(array.strides[0], array.strides[1]);
  }
  return array;
}

}  // namespace lockstep::detail::io
