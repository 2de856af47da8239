#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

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

  /// These throw if there is no setting of this name and type.
  double number(std::string_view name) const;
  bool flag(std::string_view name) const;
  /// Returns null if there is no number of this name.
  double* find_number(std::string_view name);
};

/// Throws unless `0 <= value < below`, and so also for NaN.
void check_setting(const char* operation, const char* name, double value,
                   double below = std::numeric_limits<double>::infinity());

/// Calls `visit(name, value)` for each setting, with a reference to a double or a bool.
template <class MaybeConstSettings, class Visit>
void for_each_setting(MaybeConstSettings& settings, Visit visit) {
  visit("lr", settings.lr);
  for (auto& entry : settings.others) {
    std::visit([&](auto& value) { visit(entry.name, value); }, entry.value);
  }
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/settings-inl.hpp"
#endif
