#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/nn/forward_hook.hpp"
#include "lockstep/nn/listing.hpp"
#include "lockstep/nn/module_scope.hpp"
#include "lockstep/nn/summary.hpp"
#include "lockstep/replica/replay.hpp"

// A module is an ordinary struct that names its parameters, buffers and child modules in
// LOCKSTEP_MODULE. It has no base class. The macro adds the usual methods, such as `parameters()`
// and `to()`, and two functions on which the rest of this folder builds.
//
// `lockstep_list` adds the members to an `Inventory` (inventory.hpp), a flat list of named tensors
// and modules without their static types. Moving, printing, saving and replicating a module all
// work on that list. `lockstep_listed` gives the members' types at compile time. From them
// listing.hpp derives the type that `parameters()` returns, and finds members that were left out.
//
// Parameters and buffers are handles, so a plain copy of a module shares them. `copy_module` makes
// an independent copy, for `clone` and for each replica. Calling a module runs its `forward` inside
// a `ModuleScope` (module_scope.hpp). The layers in this folder hold parameters and options, and
// leave the computation to ops/.
namespace lockstep {
namespace detail {

/// Returns each tensor of a role once, with its name. Outside a replica it also stores the names in
/// the tensors, so that later errors can show them. It throws unless all have the `declared` type,
/// since a `Sequential` declares one element type but cannot see the types inside its layers.
std::vector<Inventory::TensorEntry> listed_state(const Inventory& inventory, Role role,
                                                 std::optional<DType> declared);

template <class Handle>
inline constexpr std::optional<DType> declared_type = dtype_of<typename Handle::value_type>;
template <>
inline constexpr std::optional<DType> declared_type<AnyTensor> = std::nullopt;

template <class Handle>
std::vector<std::pair<std::string, Handle>> named_handles(const Inventory& inventory, Role role) {
  std::vector<std::pair<std::string, Handle>> named;
  for (const auto& entry : listed_state(inventory, role, declared_type<Handle>)) {
    mutable_var(named.emplace_back(entry.name, Handle()).second) = *entry.handle;
  }
  return named;
}

template <class Handle>
std::vector<Handle> handles(const Inventory& inventory, Role role) {
  const auto entries = listed_state(inventory, role, declared_type<Handle>);
  std::vector<Handle> unnamed(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) mutable_var(unnamed[i]) = *entries[i].handle;
  return unnamed;
}

// The macro calls the next three functions instead of containing their code, because nvcc checks
// the macro's member functions before it has seen a `forward` that is declared after the macro.

template <class M, class... Arguments>
decltype(auto) call_forward(M& module, Arguments&&... arguments) {
  if (std::exchange(has_replaced_parameter(), false)) inventory_of(module).warn_of_broken_ties();
  const ModuleScope scope(module, first_rows_of(arguments...));
  using Output = decltype(module.forward(std::forward<Arguments>(arguments)...));
  if constexpr (std::is_convertible_v<Output, Output> && !std::is_void_v<Output> &&
                !std::is_rvalue_reference_v<Output>) {
    Output output = module.forward(std::forward<Arguments>(arguments)...);
    const HookedOutput<Output>& seen = output;
    run_forward_hooks(module.lockstep_state, typeid(HookedOutput<Output>), std::addressof(seen));
    return output;
  } else {
    run_forward_hooks(module.lockstep_state, typeid(void), nullptr);  // Refuses any hook.
    return module.forward(std::forward<Arguments>(arguments)...);
  }
}

/// `Deferred` is unused. It makes the call depend on a template parameter, so that this function
/// and its check are compiled only if the program asks for the parameters.
template <class Deferred, class M>
auto named_parameters_of(const M& module) {
  require_complete_list<M>();
  return named_handles<ParameterOf<M>>(inventory_of(module), Role::parameter);
}

template <class Deferred, class M>
auto parameters_of(const M& module) {
  require_complete_list<M>();
  return handles<ParameterOf<M>>(inventory_of(module), Role::parameter);
}

/// Returns a new parameter or buffer that holds `values` and has the role, `requires_grad` flag and
/// name of `state`. It has no gradient, and is a separate leaf.
Var state_like(const Var& state, Array values);

/// Copies a module, with the result of `substitute` in place of each parameter and buffer. The
/// module's own copy constructor does the work: the copy constructors of `Parameter` and `Buffer`
/// call the thread's current substitution.
template <class M>
M copy_module(const M& module, const Substitution& substitute) {
  static_assert(std::is_copy_constructible_v<M>,
                "lockstep: a module must be copyable to be cloned or replicated; hold its members "
                "by value");
  const Scoped<const Substitution*> active(substitution(), &substitute);
  return M(module);
}

/// Returns a substitution that copies each tensor once, so that tied tensors stay tied.
Substitution deep_copies();

/// Is `M` if that is the class whose LOCKSTEP_MODULE declared `Self`, or one that inherits it.
template <class M, class Self>
using ModuleWith = std::enable_if_t<std::is_same_v<typename M::LockstepSelf, Self>, M>;

}  // namespace detail

/// Returns a deep copy on the same devices. Tied parameters stay tied, and gradients are not
/// copied. An ordinary copy of a module shares its parameters and buffers instead. So
/// `std::vector<Block>(3, Block{})` is one block three times.
template <Module M>
M clone(const M& module) {
  detail::inventory_of(module).warn_of_broken_ties();
  return detail::copy_module(module, detail::deep_copies());
}

/// Returns `x.clone()`.
template <class T>
Tensor<T> clone(const Tensor<T>& x) {
  return x.clone();
}

}  // namespace lockstep

/// Makes a struct a module. List its parameters, buffers and child modules, or a `std::vector`,
/// `std::array` or `std::optional` of them. Their names become the keys in files. Put the macro in
/// a public section, below the members that an initialiser list sets, and above any member function
/// that calls those it adds. No data member may have one of their names.
///
/// List every layer, also those without weights. If a plain struct leaves one out, `parameters()`
/// does not compile. The compiler cannot see into a class with a constructor, or with a member that
/// cannot be assigned. There, wrapping throws on an unlisted parameter or buffer.
///
/// It adds these members, which every layer has too:
///
/// - `module(arguments...)` calls `forward`. Prefer it, since it also runs hooks and names the
///   module in errors.
/// - `parameters()` returns a `std::vector<Parameter<T>>`, or one of `AnyTensor` where the types
///   differ, with each tied parameter once. `named_parameters()` has pairs of a key and one of
///   those.
/// - `buffers()` and `named_buffers()` do the same for the buffers, as `AnyTensor`.
/// - `to(device)` moves the parameters, gradients and buffers in place. A wrapper's cannot move.
/// - `train(mode = true)` and `eval()` set the mode of the module and its children, and
///   `is_training()` returns it. A module starts in training.
/// - `requires_grad(wanted)` freezes all parameters, or lets them train.
/// - `zero_grad()` removes their gradients.
/// - `<<` prints the module's `summary`.
/// ```cpp
/// struct Classifier {
///   ls::nn::Linear<float> hidden{784, 128}, head{128, 10};
///   LOCKSTEP_MODULE(hidden, head)
///   ls::Tensor<float> forward(const ls::Tensor<float>& in) { return head(relu(hidden(in))); }
/// };
/// ```
#define LOCKSTEP_MODULE(...)                                                                  \
  void lockstep_list(::lockstep::detail::Inventory& lockstep_inventory,                       \
                     const std::string& lockstep_prefix) {                                    \
    lockstep_inventory.add_members(lockstep_prefix, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__); \
  }                                                                                           \
  auto lockstep_listed() const { return ::lockstep::detail::listed_types(__VA_ARGS__); }      \
  LOCKSTEP_DETAIL_MODULE_INTERFACE

// The methods of every module. A layer that defines `lockstep_list` and `lockstep_listed` itself
// uses this macro in place of LOCKSTEP_MODULE, after those two functions.
//
// The friend `clone` is for a call without `lockstep::`, which would otherwise find only the C
// library's function. Its empty pack makes it yield to any other `clone` that fits. Likewise,
// `requires_grad` is a template so that it yields to a method of the user's with that name.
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
  template <class LockstepDeferred = void>                                                     \
  auto parameters() const {                                                                    \
    return ::lockstep::detail::parameters_of<LockstepDeferred>(*this);                         \
  }                                                                                            \
  template <class LockstepDeferred = void>                                                     \
  auto named_parameters() const {                                                              \
    return ::lockstep::detail::named_parameters_of<LockstepDeferred>(*this);                   \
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
  template <class LockstepDeferred = void>                                                     \
  const auto& requires_grad(bool lockstep_wanted) const {                                      \
    ::lockstep::detail::inventory_of(*this).set_parameters_require_grad(lockstep_wanted);      \
    return *this;                                                                              \
  }                                                                                            \
  struct LockstepSelf;                                                                         \
  [[maybe_unused]] friend std::ostream& operator<<(                                            \
      std::ostream& lockstep_out, ::lockstep::detail::Printed<LockstepSelf> lockstep_module) { \
    return lockstep_out << lockstep_module.text;                                               \
  }                                                                                            \
  template <class LockstepModule, class... LockstepNone>                                       \
  friend ::lockstep::detail::ModuleWith<LockstepModule, LockstepSelf> clone(                   \
      const LockstepModule& lockstep_module, LockstepNone&... lockstep_none) {                 \
    return ::lockstep::clone(lockstep_module, lockstep_none...);                               \
  }                                                                                            \
  bool is_training() const {                                                                   \
    return ::lockstep::detail::replayed_flag(lockstep_state.is_training);                      \
  }                                                                                            \
  void zero_grad() const { ::lockstep::detail::inventory_of(*this).clear_gradients(); }

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/module-inl.hpp"
#endif
