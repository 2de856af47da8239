#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "lockstep/optim/optimizer_core.hpp"
#include "lockstep/optim/param_state.hpp"

// What saving and loading an optimizer share. A state array is a tensor with the key
// `<label>.<parameter's key>.<PyTorch's name>`, and the groups' settings are in the metadata. The
// file holds the state of whole parameters, whatever replicas and shards there were.
namespace lockstep::detail::io {

/// The key of each tensor in a checkpoint's modules. A tied tensor has the first of its keys.
using TensorKeys = std::map<const Variable*, std::string>;

inline const std::string& key_of(const TensorKeys& keys, const Var& parameter) {
  const auto found = keys.find(parameter.identity());
  if (found == keys.end()) {
    fail<CheckpointError>("the optimizer trains '", parameter.array().storage->label,
                          "', of shape ", parameter.shape(), ", which is in none of the modules ",
                          "given; pass its module too, or the tensor itself");
  }
  return found->second;
}

/// Calls `visit(name, array)` for each array of the state, defined or not.
template <class Visit>
void for_each_array(const UpdateMethod& method, ShardState& state, Visit visit) {
  const std::vector<std::string>& names = method.state_names();
  state.arrays.resize(names.size());
  visit("step", state.steps);
  for (std::size_t i = 0; i < names.size(); ++i) visit(names[i], state.arrays[i]);
  visit("master", state.master);
}

}  // namespace lockstep::detail::io
