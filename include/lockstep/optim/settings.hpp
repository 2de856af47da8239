#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// The hyperparameters of one parameter group, as in an entry of PyTorch's `param_groups`. They are
/// held by name, so that schedules and checkpoints need not know the optimizer's class.
struct Settings {
  struct Entry {
    std::string name;  ///< Also its key in a checkpoint.
    std::variant<double, bool> value;
  };

  double lr = 0;
  std::vector<Entry> others{};

  double number(std::string_view name) const { return value_of<double>(name); }
  bool flag(std::string_view name) const { return value_of<bool>(name); }

  /// Returns null if there is no number of this name.
  double* find_number(std::string_view name) {
    const auto found = std::ranges::find(others, name, &Entry::name);
    return found != others.end() ? std::get_if<double>(&found->value) : nullptr;
  }

 private:
  template <class T>
  T value_of(std::string_view name) const {
    for (const Entry& entry : others) {
      if (const T* value = std::get_if<T>(&entry.value); value && entry.name == name) return *value;
    }
    fail("step: the group has no setting '", name, "' of this type; pass it to add_group");
  }
};

/// Calls `visit(name, value)` for each setting, with a reference to a double or a bool.
template <class MaybeConstSettings, class Visit>
void for_each_setting(MaybeConstSettings& settings, Visit visit) {
  visit("lr", settings.lr);
  for (auto& entry : settings.others) {
    std::visit([&](auto& value) { visit(entry.name, value); }, entry.value);
  }
}

}  // namespace lockstep::detail
