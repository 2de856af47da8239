#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "lockstep/nn/inventory.hpp"

// Finds at compile time a member that LOCKSTEP_MODULE leaves out. An aggregate shows the types of
// its members by what can initialise them; other classes are checked when they are wrapped.
namespace lockstep::detail {

template <class... Members>
struct Listed {};

template <class... Members>
Listed<Members...> listed_types(const Members&... /*members*/) {
  return {};
}

template <class M>
using ListedBy = decltype(std::declval<const M&>().lockstep_listed());

/// What a member holds, inside any vectors and optionals.
template <class Member>
struct Held {
  using type = Member;
};
template <class Member>
  requires is_optional<Member> || is_sequence<Member>
struct Held<Member> : Held<typename Member::value_type> {};

/// Folds the handle types of a module's parameters: void for none, `Parameter<T>` while they
/// agree, else `AnyTensor`.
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
  if constexpr (std::is_same_v<Owner, Member>) {  // A tree's children add nothing new.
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

template <class... Modules>
using ParameterOf = typename decltype(common_parameter_type<void>(Listed<Modules...>{}))::type;

template <class Member>
concept MustBeListed = is_state<typename Held<Member>::type> || Module<typename Held<Member>::type>;

/// An initialiser that is never evaluated. A constructor that takes any argument should refuse it.
struct MemberProbe {};
struct ForAnyMember : MemberProbe {
  template <class Member>
  operator Member() const {
    __builtin_unreachable();
  }
};
struct ForListedMember : MemberProbe {
  template <MustBeListed Member>
  operator Member() const {
    __builtin_unreachable();
  }
};
template <class M>
struct ForBaseOf : MemberProbe {
  template <class Base>
    requires std::is_base_of_v<Base, M>
  operator Base() const {
    __builtin_unreachable();
  }
};

template <class M, class... Initialisers>
inline constexpr bool is_initialised_by = requires { M{Initialisers{}...}; };

/// Whether `M` takes an initialiser for each index, with `Odd` at `Place`.
template <class M, class Odd, std::size_t Place, std::size_t... Indices>
constexpr bool takes(std::index_sequence<Indices...> /*indices*/) {
  return is_initialised_by<M, std::conditional_t<Indices == Place, Odd, ForAnyMember>...>;
}

/// 0 if it cannot be told. Members without a default make short lists fail, and long ones always
/// do.
template <class M, std::size_t Count = 1, bool FewerFit = false>
constexpr std::size_t member_count() {
  constexpr std::size_t most_members = 64;
  constexpr bool fits = takes<M, ForAnyMember, 0>(std::make_index_sequence<Count>{});
  if constexpr (Count > most_members) {
    return 0;
  } else if constexpr (FewerFit && !fits) {
    return Count - 1;
  } else {
    return member_count<M, Count + 1, fits>();
  }
}

/// Those that take anything at all, as a `std::any` does, are not counted.
template <class M, std::size_t... Places>
constexpr int members_to_list(std::index_sequence<Places...> places) {
  if constexpr (takes<M, ForBaseOf<M>, 0>(places)) {
    return 0;  // The list may be that of the base.
  } else {
    return (
        0 + ... +
        int{takes<M, ForListedMember, Places>(places) && !takes<M, MemberProbe, Places>(places)});
  }
}

template <class M>
void require_complete_list();

template <class M, class... Members>
void require_all_listed(Listed<Members...> /*listed*/) {
  // One that cannot be assigned may hold a reference to a module that is not its own.
  if constexpr (std::is_aggregate_v<M> && std::is_copy_assignable_v<M>) {
    constexpr int listed = (0 + ... + int{!std::is_convertible_v<MemberProbe, Members>});
    static_assert(members_to_list<M>(std::make_index_sequence<member_count<M>()>{}) <= listed,
                  "lockstep: the module has a layer, Parameter or Buffer that LOCKSTEP_MODULE does "
                  "not list; add it to the list, also if it has no weights");
  }
  // Never called, since a tree's children have its own type.
  [[maybe_unused]] void (*const children[])() = {
      &require_complete_list<typename Held<Members>::type>..., nullptr};
}

template <class M>
void require_complete_list() {
  if constexpr (requires { typename ListedBy<M>; }) require_all_listed<M>(ListedBy<M>{});
}

}  // namespace lockstep::detail
