#pragma once

#include <limits>
#include <string_view>
#include <variant>

#include "lockstep/core/error.hpp"
#include "lockstep/optim/settings.hpp"

namespace lockstep::detail {

template <class T>
T setting_of(const Settings& settings, std::string_view name) {
  for (const Settings::Entry& entry : settings.others) {
    if (entry.name == name && std::holds_alternative<T>(entry.value))
      return std::get<T>(entry.value);
  }
  fail("step: the group has no setting '", name, "' of this type; pass it to add_group");
}

LOCKSTEP_INLINE double Settings::number(std::string_view name) const {
  return setting_of<double>(*this, name);
}

LOCKSTEP_INLINE bool Settings::flag(std::string_view name) const {
  return setting_of<bool>(*this, name);
}

LOCKSTEP_INLINE double* Settings::find_number(std::string_view name) {
  for (Entry& entry : others) {
    if (entry.name == name) return std::get_if<double>(&entry.value);
  }
  return nullptr;
}

LOCKSTEP_INLINE void check_setting(const char* operation, const char* name, double value,
                                   double below) {
  if (value >= 0 && value < below) return;
  fail(operation, ": ", name, " is ", value, "; it must be 0 or more, and ",
       below < std::numeric_limits<double>::infinity() ? concat("below ", below) : "finite");
}

}  // namespace lockstep::detail
