#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/core/member_names.hpp"
#include "lockstep/nn/module_scope.hpp"
#include "lockstep/ops/sharding.hpp"

// The types that can pass into and out of a replica, and the functions that visit their members.
namespace lockstep::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

/// Values that have nothing to do with devices or rows, and are copied as they are.
template <class T>
concept PlainValue =
    Number<T> || std::is_enum_v<T> || std::same_as<T, std::string> ||
    std::same_as<T, std::string_view> || std::same_as<T, const char*> || std::same_as<T, Device> ||
    std::same_as<T, Shape> || std::same_as<T, Pair> || std::same_as<T, std::nullopt_t> ||
    std::same_as<T, std::nullptr_t> || std::same_as<T, std::monostate>;

template <class T>
concept SampleVector = is_instance<T, std::vector>;

template <class T>
concept MapLike = is_instance<T, std::map> || is_instance<T, std::unordered_map>;

template <class T>
concept TupleLike =
    is_instance<T, std::tuple> || is_instance<T, std::pair> || (is_sequence<T> && !SampleVector<T>);

template <class T>
concept BatchStruct = requires(const T& batch) { batch.lockstep_rows(); };

template <class Visitor, class... Members>
void visit_named([[maybe_unused]] Visitor& visit, std::string_view names, Members&... members) {
  [[maybe_unused]] MemberNames next(names);
  (visit(next("."), members), ...);
}

template <class Key>
std::string key_name(const Key& key, std::size_t position) {
  if constexpr (std::is_enum_v<Key>) {
    return concat("[", static_cast<long long>(key), "]");
  } else if constexpr (requires(std::ostream& out) { out << key; }) {
    return concat("[", key, "]");
  } else {
    return concat("[key ", position, "]");
  }
}

/// Calls `visit(name, member)` for each member of a structure. `name` is a suffix for the
/// structure's own name, such as ".label" or "[0]".
template <class T, class Visitor>
void visit_members(T& structure, Visitor&& visit) {
  [[maybe_unused]] std::size_t position = 0;
  if constexpr (BatchStruct<T>) {
    structure.lockstep_visit(visit);
  } else if constexpr (is_optional<T>) {
    if (structure.has_value()) visit(std::string(), *structure);
  } else if constexpr (TupleLike<T>) {
    std::apply(
        [&](auto&... members) { (visit("[" + std::to_string(position++) + "]", members), ...); },
        structure);
  } else if constexpr (MapLike<T>) {
    for (auto& [key, member] : structure) visit(key_name(key, position++), member);
  } else {
    static_assert(BatchStruct<T>,
                  "lockstep: DataParallel cannot split or gather this type; list a struct's "
                  "members in LOCKSTEP_BATCH(...), or capture the value in run()'s function");
  }
}

/// Calls `visit(tensor)` for every tensor in `value`, at any depth.
template <class T, class Visitor>
void visit_tensors(T& value, const Visitor& visit) {
  if constexpr (TensorLike<T>) {
    if (value.defined()) visit(mutable_var(value));
  } else if constexpr (SampleVector<T>) {
    if constexpr (!PlainValue<typename T::value_type>) {
      for (auto& element : value) visit_tensors(element, visit);
    }
  } else if constexpr (!PlainValue<T>) {
    visit_members(value, [&](const std::string&, auto& member) { visit_tensors(member, visit); });
  }
}

/// Whether a vector argument is one structure, whose tensors `along` or `whole` has marked, and not
/// a list of samples.
template <class Vector>
bool is_marked(Vector& vector) {
  int marked = 0;
  int plain = 0;
  visit_tensors(vector, [&](const Var& x) { ++(x.sharding().is_explicit ? marked : plain); });
  return marked > 0 && plain == 0;
}

}  // namespace lockstep::detail

namespace lockstep {

/// Marks every tensor in a vector, at any depth. As an argument of a parallel call, the vector is
/// then not a list of samples: every replica gets all its entries, and each is split along `dim`.
template <class T>
  requires(!detail::PlainValue<T>)
std::vector<T> along(std::int64_t dim, std::vector<T> entries) {
  detail::visit_tensors(entries, [dim](detail::Var& x) { x = detail::along(dim, x); });
  return entries;
}

/// Does the same for a vector of tensors that every replica gets in full.
template <class T>
  requires(!detail::PlainValue<T>)
std::vector<T> whole(std::vector<T> entries) {
  detail::visit_tensors(entries, [](detail::Var& x) { x = detail::whole(x); });
  return entries;
}

}  // namespace lockstep

/// Lets a struct pass into and out of a DataParallel member by member. Members that it does not
/// list are copied to every replica, and taken back from the first.
#define LOCKSTEP_BATCH(...)                                                       \
  template <class LockstepVisitor>                                                \
  void lockstep_visit(LockstepVisitor& lockstep_visitor) {                        \
    ::lockstep::detail::visit_named(lockstep_visitor, #__VA_ARGS__, __VA_ARGS__); \
  }                                                                               \
  std::int64_t lockstep_rows() const { return ::lockstep::detail::first_rows_of(__VA_ARGS__); }
