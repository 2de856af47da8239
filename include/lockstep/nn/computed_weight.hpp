#pragma once

#include <cstddef>
#include <string>
#include <typeinfo>
#include <utility>

#include "lockstep/nn/layer_state.hpp"

// What `WeightNorm` and `SpectralNorm` have in common. The wrapped layer keeps its parameter, which
// is listed under another key. Each call runs on a shallow copy of the layer that has the computed
// weight in that parameter's place, so the layer needs to know nothing of it.
namespace lockstep::detail {

/// Returns the handle of a layer's parameter. Throws if none has that key.
Var& parameter_named(const char* operation, const Inventory& layer, const std::string& name);

/// Renames the entry `from`, among the tensors from `first` on.
void rename_entry(Inventory& inventory, std::size_t first, const std::string& from,
                  const std::string& to);

/// Returns the start of the keys that take the place of the weight `name`.
std::string key_stem(const std::string& prefix, const std::string& name, bool parametrizations);

template <class Layer, class... Arguments>
using ForwardResult = decltype(std::declval<Layer&>().forward(std::declval<Arguments>()...));

template <Module Layer>
class WithComputedWeight {
 public:
  Layer layer;  ///< The wrapped layer, whose parameter holds the weight before the norm.

  /// Returns a deep copy of the layer, with these values in its weight.
  Layer clone_of_layer(const AnyTensor& values, bool is_training) const {
    const NoGrad no_grad;
    Layer copy = lockstep::clone(layer);
    copy.lockstep_state.is_training = is_training;
    copy_in_place(operation_, parameter_named(operation_, inventory_of(copy), name_), var(values));
    return copy;
  }

  std::string extra_repr() const {
    std::string settings;
    if constexpr (requires { layer.extra_repr(); }) settings = layer.extra_repr();
    return concat(short_type_name(typeid(Layer)), "(", settings, ")",
                  setting("name", name_, "weight"));
  }

  Listed<Layer> lockstep_listed() const { return {}; }

 protected:
  WithComputedWeight(const char* operation, Layer wrapped, std::string name)
      : layer(std::move(wrapped)), operation_(operation), name_(std::move(name)) {}

  const Var& original() const { return parameter_named(operation_, inventory_of(layer), name_); }

  template <class... Arguments>
  ForwardResult<Layer, Arguments...> run_with(const AnyTensor& computed, bool is_training,
                                              Arguments&&... arguments) const {
    Layer copy = layer;
    copy.lockstep_state.is_training = is_training;
    parameter_named(operation_, inventory_of(copy), name_) = var(computed);
    // Only a full call runs hooks, but errors then show the copy's type in place of the path.
    if (has_forward_hooks(copy.lockstep_state)) return copy(std::forward<Arguments>(arguments)...);
    return copy.forward(std::forward<Arguments>(arguments)...);
  }

  /// Lists the layer's members as the wrapper's own, with `key` for the weight.
  void list_layer(Inventory& inventory, const std::string& prefix, const std::string& key) {
    const std::size_t first = inventory.tensors.size();
    layer.lockstep_list(inventory, prefix);
    rename_entry(inventory, first, prefix + name_, key);
  }

 private:
  const char* operation_;
  std::string name_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/computed_weight-inl.hpp"
#endif
