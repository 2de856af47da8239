#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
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
#include "lockstep/nn/inventory.hpp"

// The types that can pass into and out of a replica, the functions that visit their members, and
// their batch size, which a bare module must find as `DataParallel` does.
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
concept BatchStruct = requires { typename T::LockstepBatch; };

template <class T>
concept HasMembers = BatchStruct<T> || is_optional<T> || TupleLike<T> || MapLike<T>;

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

/// Does the same without changing `value`. It passes over the types that `DataParallel` refuses,
/// since a bare module may take any.
template <class T, class Visitor>
void read_tensors(const T& value, const Visitor& read) {
  if constexpr (TensorLike<T>) {
    if (value.defined()) read(value);
  } else if constexpr (SampleVector<T>) {
    for (const auto& element : value) read_tensors(element, read);
  } else if constexpr (HasMembers<T>) {
    visit_members(const_cast<T&>(value),
                  [&](const std::string&, const auto& member) { read_tensors(member, read); });
  }
}

/// Whether a vector argument is one structure, whose tensors `along` or `whole` has marked, and not
/// a list of samples.
template <SampleVector Vector>
bool is_marked(const Vector& vector) {
  int marked = 0;
  int plain = 0;
  read_tensors(vector, [&](const auto& x) { ++(var(x).sharding().is_explicit ? marked : plain); });
  return marked > 0 && plain == 0;
}

/// Finds the batch size of the first tensor, vector or batch struct among a call's arguments. An
/// empty vector, tuple, optional or map counts only if there is none, since a bare module may be
/// given an unmarked cache or mask in one.
class FirstRows {
 public:
  template <class T>
  void add(const T& value) {
    if (rows_ >= 0) return;
    if constexpr (TensorLike<T>) {
      if (!value.defined() || value.dim() == 0) return;
      const Sharding& sharding = var(value).sharding();
      if (!sharding.is_explicit) {
        rows_ = var(value).shape()[0];
      } else if (sharding.kind == Sharding::shard) {
        rows_ = var(value).shape()[sharding.dim];
      }
    } else if constexpr (SampleVector<T>) {
      if (is_marked(value)) {
        read_tensors(value, [this](const auto& x) { this->add(x); });
      } else if (value.empty()) {
        fallback_ = std::max<std::int64_t>(fallback_, 0);
      } else {
        rows_ = static_cast<std::int64_t>(value.size());
      }
    } else if constexpr (HasMembers<T>) {
      FirstRows members;
      visit_members(const_cast<T&>(value),
                    [&](const std::string&, const auto& member) { members.add(member); });
      if (BatchStruct<T>) rows_ = members.rows_;
      fallback_ = std::max(fallback_, members.rows());
    }
  }

  std::int64_t rows() const { return rows_ >= 0 ? rows_ : fallback_; }

 private:
  std::int64_t rows_ = -1;
  std::int64_t fallback_ = -1;
};

/// Returns the size along which `DataParallel` would split these arguments, or -1 if it would split
/// none.
template <class... Arguments>
std::int64_t first_rows_of(const Arguments&... arguments) {
  FirstRows first;
  (first.add(arguments), ...);
  return first.rows();
}

}  // namespace lockstep::detail
