#pragma once

#include <ostream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/nn/listing.hpp"
#include "lockstep/nn/module_scope.hpp"
#include "lockstep/nn/summary.hpp"

namespace lockstep {
namespace detail {

/// A `Sequential` declares one element type, but cannot see the types inside its layers.
void check_listed_type(const Inventory::TensorEntry& entry, DType declared);

template <class Handle>
std::vector<std::pair<std::string, Handle>> named_handles(const Inventory& inventory, Role role) {
  if (context().replica == nullptr) inventory.label_tensors();
  std::vector<std::pair<std::string, Handle>> handles;
  for (const Inventory::TensorEntry& entry : inventory.distinct(role)) {
    if constexpr (!std::is_same_v<Handle, AnyTensor>) {
      check_listed_type(entry, dtype_of<typename Handle::value_type>);
    }
    mutable_var(handles.emplace_back(entry.name, Handle()).second) = *entry.handle;
  }
  return handles;
}

template <class Handle>
std::vector<Handle> handles(const Inventory& inventory, Role role) {
  std::vector<Handle> unnamed;
  for (auto& named : named_handles<Handle>(inventory, role)) {
    unnamed.push_back(std::move(named.second));
  }
  return unnamed;
}

// Free templates, because nvcc looks at the macro's functions before a later `forward` is known.

template <class M, class... Arguments>
decltype(auto) call_forward(M& module, Arguments&&... arguments) {
  const ModuleScope scope(module, first_rows_of(arguments...));
  return module.forward(std::forward<Arguments>(arguments)...);
}

/// `Later` only delays this, and its check, until a program asks for the parameters.
template <class Later, class M>
auto named_parameters_of(const M& module) {
  require_complete_list<M>();
  return named_handles<ParameterOf<M>>(inventory_of(module), Role::parameter);
}

template <class Later, class M>
auto parameters_of(const M& module) {
  require_complete_list<M>();
  return handles<ParameterOf<M>>(inventory_of(module), Role::parameter);
}

/// The same values, flags and name, in memory and a graph of its own.
Var state_like(const Var& state, Array values);

/// Copies a module with what `substitute` gives in place of each parameter and buffer.
template <class M>
M copy_module(const M& module, const Substitution& substitute) {
  static_assert(std::is_copy_constructible_v<M>,
                "lockstep: a module must be copyable to be cloned or replicated; hold its members "
                "by value");
  const Scoped<const Substitution*> active(substitution(), &substitute);
  return M(module);
}

Substitution deep_copies();

}  // namespace detail

/// A deep copy, on the same devices, with the same ties and no gradients. Copying a module in the
/// ordinary way shares its parameters and buffers.
template <Module M>
M clone(const M& module) {
  return detail::copy_module(module, detail::deep_copies());
}

template <class T>
Tensor<T> clone(const Tensor<T>& x) {
  return x.clone();
}

}  // namespace lockstep

/// Makes a struct a module. List its parameters, buffers and child modules, or a `std::vector`,
/// `std::array` or `std::optional` of them; their names become the keys in files. Put it in a
/// public section, after the members that an initialiser list sets.
#define LOCKSTEP_MODULE(...)                                                                  \
  void lockstep_list(::lockstep::detail::Inventory& lockstep_inventory,                       \
                     const std::string& lockstep_prefix) {                                    \
    lockstep_inventory.add_members(lockstep_prefix, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__); \
  }                                                                                           \
  auto lockstep_listed() const { return ::lockstep::detail::listed_types(__VA_ARGS__); }      \
  LOCKSTEP_DETAIL_MODULE_INTERFACE

// For a container that writes `lockstep_list` and `lockstep_listed` itself, above this.
#define LOCKSTEP_DETAIL_MODULE_INTERFACE                                                       \
  ::lockstep::detail::ModuleState lockstep_state{};                                            \
  template <class... LockstepArguments>                                                        \
  decltype(auto) operator()(LockstepArguments&&... lockstep_arguments) {                       \
    return ::lockstep::detail::call_forward(                                                   \
        *this, std::forward<LockstepArguments>(lockstep_arguments)...);                        \
  }                                                                                            \
  template <class... LockstepArguments>                                                        \
  decltype(auto) operator()(LockstepArguments&&... lockstep_arguments) const {                 \
    return ::lockstep::detail::call_forward(                                                   \
        *this, std::forward<LockstepArguments>(lockstep_arguments)...);                        \
  }                                                                                            \
  template <class LockstepLater = void>                                                        \
  auto parameters() const {                                                                    \
    return ::lockstep::detail::parameters_of<LockstepLater>(*this);                            \
  }                                                                                            \
  template <class LockstepLater = void>                                                        \
  auto named_parameters() const {                                                              \
    return ::lockstep::detail::named_parameters_of<LockstepLater>(*this);                      \
  }                                                                                            \
  auto buffers() const {                                                                       \
    return ::lockstep::detail::handles<::lockstep::AnyTensor>(                                 \
        ::lockstep::detail::inventory_of(*this), ::lockstep::detail::Role::buffer);            \
  }                                                                                            \
  auto named_buffers() const {                                                                 \
    return ::lockstep::detail::named_handles<::lockstep::AnyTensor>(                           \
        ::lockstep::detail::inventory_of(*this), ::lockstep::detail::Role::buffer);            \
  }                                                                                            \
  auto& to(::lockstep::Device lockstep_device) {                                               \
    ::lockstep::detail::inventory_of(*this).move_to(lockstep_device);                          \
    return *this;                                                                              \
  }                                                                                            \
  auto& train(bool lockstep_mode = true) {                                                     \
    ::lockstep::detail::inventory_of(*this).set_training(lockstep_mode);                       \
    return *this;                                                                              \
  }                                                                                            \
  auto& eval() { return train(false); }                                                        \
  struct LockstepSelf;                                                                         \
  [[maybe_unused]] friend std::ostream& operator<<(                                            \
      std::ostream& lockstep_out, ::lockstep::detail::Printed<LockstepSelf> lockstep_module) { \
    return lockstep_out << lockstep_module.text;                                               \
  }                                                                                            \
  bool is_training() const { return lockstep_state.is_training; }                              \
  void zero_grad() const { ::lockstep::detail::inventory_of(*this).clear_gradients(); }

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/module-inl.hpp"
#endif
