#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "lockstep/core/member_names.hpp"
#include "lockstep/tensor/parameter.hpp"

namespace lockstep {
namespace detail {

class Inventory;

/// The only data member that LOCKSTEP_MODULE adds. The constructor keeps it from being an
/// aggregate, so a positional initialiser that was meant for a later member fails to compile
/// instead of setting `is_training`.
struct ModuleState {
  ModuleState() {}  // NOLINT(modernize-use-equals-default)
  bool is_training = true;
  /// Null unless the module has had a hook. The list is opaque here: see forward_hook-inl.hpp.
  mutable std::shared_ptr<void> hooks;
};

}  // namespace detail

/// A module is a class that contains LOCKSTEP_MODULE.
template <class M>
concept Module = requires(M& m, detail::Inventory& inventory, const std::string& prefix) {
  m.lockstep_list(inventory, prefix);
};

namespace detail {

template <class T>
inline constexpr bool is_state = false;
template <class T>
inline constexpr bool is_state<Parameter<T>> = true;
template <class T>
inline constexpr bool is_state<Buffer<T>> = true;

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

template <class T>
inline constexpr bool is_sequence = false;
template <class T>
inline constexpr bool is_sequence<std::vector<T>> = true;
template <class T, std::size_t N>
inline constexpr bool is_sequence<std::array<T, N>> = true;

/// Returns a type's name without namespaces and template arguments.
std::string short_type_name(const std::type_info& type);

/// A flat list of a module's tensors and submodules, in the order of PyTorch's keys. It has no
/// static types, so code that works on it is compiled once for all modules. It points into the
/// module, and is valid only while the module and its members stay where they are.
class Inventory {
 public:
  struct TensorEntry {
    std::string name;
    Var* handle;
  };
  struct ModuleEntry {
    std::string name;  ///< Empty for the root.
    ModuleState* state;
    const std::type_info* type;
    const void* module;
    std::string (*extra_repr)(const void* module);  ///< Null if the module has no such method.
  };

  /// The parameters and buffers that are defined. A tied tensor appears under each of its names.
  std::vector<TensorEntry> tensors;
  /// Each module comes before its children.
  std::vector<ModuleEntry> modules;

  template <class Member>
  void add(const std::string& name, Member& member) {
    if constexpr (is_state<Member>) {
      if constexpr (std::is_same_v<Member, Parameter<typename Member::value_type>>) {
        if (member.defined()) add_former(former_parameters(member));
      }
      add_tensor(name, mutable_var(member));
    } else if constexpr (Module<Member>) {
      const std::string prefix = add_module(name, member.lockstep_state, typeid(Member), &member);
      if constexpr (requires { std::as_const(member).extra_repr(); }) {
        modules.back().extra_repr = [](const void* module) -> std::string {
          return static_cast<const Member*>(module)->extra_repr();
        };
      }
      member.lockstep_list(*this, prefix);
    } else if constexpr (is_optional<Member>) {
      if (member.has_value()) add(name, *member);
    } else if constexpr (is_sequence<Member>) {
      for (std::size_t i = 0; i < member.size(); ++i) {
        add(name + "." + std::to_string(i), member[i]);
      }
    } else if constexpr (TensorLike<Member>) {
      static_assert(is_state<Member>,
                    "lockstep: LOCKSTEP_MODULE lists a plain Tensor; make it a Parameter to train "
                    "it, or a Buffer to save and replicate it");
    } else if constexpr (requires { *member; }) {
      static_assert(is_state<Member>,
                    "lockstep: LOCKSTEP_MODULE lists a pointer, which replicas would share; hold "
                    "the member by value, or in a std::optional");
    } else {
      static_assert(is_state<Member>,
                    "lockstep: LOCKSTEP_MODULE takes Parameter, Buffer, modules, and std::vector "
                    "or std::optional of them; leave other members out of the list");
    }
  }

  /// `names` is the macro's argument list, as text.
  template <class... Members>
  void add_members([[maybe_unused]] const std::string& prefix, std::string_view names,
                   Members&... members) {
    [[maybe_unused]] MemberNames next(names);
    (add(next(prefix), members), ...);
  }

  /// Returns each parameter, or each buffer, once. A tied tensor has the first of its names.
  std::vector<TensorEntry> distinct(Role role) const;

  /// Stores each tensor's name in its storage, for error messages. A longer name replaces a shorter
  /// one, since the longest is the path from the outermost module. It also warns of broken ties.
  void label_tensors() const;

  /// Warns if two members were tied until an assignment gave one of them another parameter.
  void warn_of_broken_ties() const;

  void set_training(bool is_training) const;

  void set_parameters_require_grad(bool wanted) const;

  void move_to(Device device) const;

  void clear_gradients() const;

 private:
  /// For the members that have held other parameters, their indices in `tensors` with those ids.
  std::vector<std::pair<std::size_t, std::uint64_t>> former_;

  void add_tensor(const std::string& name, Var& handle);
  /// Notes the former parameters of the member that is added next.
  void add_former(const FormerParameters& former);

  /// Returns the prefix for the names of the module's members.
  std::string add_module(const std::string& name, ModuleState& state, const std::type_info& type,
                         const void* module);
};

/// Lists a module. It takes a const one because parameters and buffers are handles, which a const
/// module may hand out.
template <Module M>
Inventory inventory_of(const M& module) {
  Inventory inventory;
  inventory.add("", const_cast<M&>(module));
  return inventory;
}

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/inventory-inl.hpp"
#endif
