#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "lockstep/nn/inventory.hpp"

// Uses the types in a module's LOCKSTEP_MODULE list at compile time, to derive the type of its
// parameters and to find a member that the list leaves out.
//
// C++20 cannot enumerate a struct's members, but it can test which brace initialisers an aggregate
// accepts. That shows how many members must be listed. A class that is no aggregate is checked at
// run time instead, when `DataParallel` wraps it.
namespace lockstep::detail {

template <class... Members>
struct Listed {};

template <class... Members>
Listed<Members...> listed_types(const Members&... /*members*/) {
  return {};
}

template <class M>
using ListedBy = decltype(std::declval<const M&>().lockstep_listed());

/// `type` is the member's type with any vectors, arrays and optionals around it removed.
template <class Member>
struct Held {
  using type = Member;
};
template <class Member>
  requires is_optional<Member> || is_sequence<Member>
struct Held<Member> : Held<typename Member::value_type> {};

/// Combines the types of a module's parameters with `|`. `Handle` is void while there are none,
/// `Parameter<T>` while all hold T, and `AnyTensor` once two element types differ.
template <class Handle>
struct ParameterType {
  using type = std::conditional_t<std::is_void_v<Handle>, Parameter<float>, Handle>;

  template <class Other>
  auto operator|(ParameterType<Other> other) const {
    if constexpr (std::is_void_v<Handle>) {
      return other;
    } else if constexpr (std::is_void_v<Other> || std::is_same_v<Handle, Other>) {
      return *this;
    } else {
      return ParameterType<AnyTensor>{};
    }
  }
};

template <class Owner, class... Members>
auto common_parameter_type(Listed<Members...> listed);

template <class Owner, class Member>
auto parameter_type_of() {
  if constexpr (std::is_same_v<Owner, Member>) {  // Ends the recursion in a tree of modules.
    return ParameterType<void>{};
  } else if constexpr (Module<Member>) {
    return common_parameter_type<Member>(ListedBy<Member>{});
  } else if constexpr (is_state<Member>) {
    constexpr bool is_trained = !std::is_same_v<Member, Buffer<typename Member::value_type>>;
    return ParameterType<std::conditional_t<is_trained, Member, void>>{};
  } else {
    return ParameterType<void>{};
  }
}

template <class Owner, class... Members>
auto common_parameter_type(Listed<Members...> /*listed*/) {
  return (ParameterType<void>{} | ... | parameter_type_of<Owner, typename Held<Members>::type>());
}

/// The element type of the vector that `parameters()` returns.
template <class... Modules>
using ParameterOf = typename decltype(common_parameter_type<void>(Listed<Modules...>{}))::type;

template <class Member>
concept MustBeListed = is_state<typename Held<Member>::type> || Module<typename Held<Member>::type>;

/// Probes are initialisers that appear only in unevaluated expressions. `MemberProbe` itself
/// converts to nothing, and those derived from it convert to any type, to a type that must be
/// listed, or to a base of `M`. A constructor that takes any argument should refuse probes, or it
/// makes the conversion ambiguous.
struct MemberProbe {};
struct AnyMemberProbe : MemberProbe {
  template <class Member>
  operator Member() const {
    __builtin_unreachable();
  }
};
struct ListedMemberProbe : MemberProbe {
  template <MustBeListed Member>
  operator Member() const {
    __builtin_unreachable();
  }
};
template <class M>
struct BaseProbe : MemberProbe {
  template <class Base>
    requires std::is_base_of_v<Base, M>
  operator Base() const {
    __builtin_unreachable();
  }
};

template <class M, class... Initialisers>
inline constexpr bool is_initialised_by = requires { M{Initialisers{}...}; };

/// Whether `M` accepts one initialiser for each index, where the one at `Place` is a `Probe` and
/// the others convert to anything.
template <class M, class Probe, std::size_t Place, std::size_t... Indices>
constexpr bool takes(std::index_sequence<Indices...> /*indices*/) {
  return is_initialised_by<M, std::conditional_t<Indices == Place, Probe, AnyMemberProbe>...>;
}

/// Returns the number of members of an aggregate, or 0 if that cannot be found. The number is the
/// length of the longest initialiser list that compiles. A list that is too short can fail as well,
/// if it omits a member without a default, so the search ends at the first failure after a success.
template <class M, std::size_t Count = 1, bool FewerFit = false>
constexpr std::size_t member_count() {
  constexpr std::size_t most_members = 64;
  constexpr bool fits = takes<M, AnyMemberProbe, 0>(std::make_index_sequence<Count>{});
  if constexpr (Count > most_members) {
    return 0;
  } else if constexpr (FewerFit && !fits) {
    return Count - 1;
  } else {
    return member_count<M, Count + 1, fits>();
  }
}

/// Counts the members that must be listed. A member that accepts any initialiser, such as a
/// `std::any`, is not counted.
template <class M, std::size_t... Places>
constexpr int members_to_list(std::index_sequence<Places...> places) {
  if constexpr (takes<M, BaseProbe<M>, 0>(places)) {
    return 0;  // M has a base class, and the list may be that class's.
  } else {
    return (
        0 + ... +
        int{takes<M, ListedMemberProbe, Places>(places) && !takes<M, MemberProbe, Places>(places)});
  }
}

template <class M>
void require_complete_list();

template <class M, class... Members>
void require_all_listed(Listed<Members...> /*listed*/) {
  // A module that cannot be assigned is not checked, because it may hold a reference to a module
  // that it does not own and need not list.
  if constexpr (std::is_aggregate_v<M> && std::is_copy_assignable_v<M>) {
    constexpr int listed = (0 + ... + int{!std::is_convertible_v<MemberProbe, Members>});
    static_assert(members_to_list<M>(std::make_index_sequence<member_count<M>()>{}) <= listed,
                  "lockstep: the module has a layer, Parameter or Buffer that LOCKSTEP_MODULE does "
                  "not list; add it to the list, also if it has no weights");
  }
  // Taking these addresses instantiates the check for each child. Calling the functions would never
  // end for a module whose children have its own type.
  [[maybe_unused]] void (*const children[])() = {
      &require_complete_list<typename Held<Members>::type>..., nullptr};
}

template <class M>
void require_complete_list() {
  if constexpr (requires { typename ListedBy<M>; }) require_all_listed<M>(ListedBy<M>{});
}

}  // namespace lockstep::detail
