#pragma once

#include <functional>
#include <string>

#include "lockstep/core/warning.hpp"

namespace lockstep::test {

/// Runs `action` as if nothing had been warned of yet, and returns its warnings, one a line.
inline std::string warnings_from(const std::function<void()>& action) {
  detail::warnings().printed.clear();
  action();
  std::string text;
  for (const std::string& message : detail::warnings().printed) text += message + '\n';
  return text;
}

}  // namespace lockstep::test
