#pragma once

#include <functional>
#include <string>

#include "lockstep/core/modes.hpp"
#include "lockstep/core/warning.hpp"

namespace lockstep::test {

/// Runs `action` as if nothing had been warned of yet, and returns its warnings, one a line, in
/// place of printing them.
inline std::string warnings_from(const std::function<void()>& action) {
  detail::warnings().printed.clear();
  const detail::Scoped quiet(detail::warnings().is_muted, true);
  action();
  std::string text;
  for (const std::string& message : detail::warnings().printed) text += message + '\n';
  return text;
}

}  // namespace lockstep::test
