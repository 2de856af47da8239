#pragma once

#include <doctest.h>

#include <functional>
#include <string>

#include "sim/simulator/control.hpp"

namespace lockstep::test {

/// What the simulator objects to while `action` and all the work that it queued run.
inline std::string violations_in(const std::function<void()>& action) {
  std::string found;
  const auto before = sim::set_violation_handler([&](const std::string& one) { found += one; });
  action();
  sim::drain();
  sim::set_violation_handler(before);
  return found;
}

inline void check_violation(const std::string& phrase, const std::function<void()>& action) {
  const std::string found = violations_in(action);
  CHECK_MESSAGE(found.find(phrase) != std::string::npos, "'", phrase, "' not in: ", found);
}

}  // namespace lockstep::test
