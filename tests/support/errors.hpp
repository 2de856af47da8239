#pragma once

#include <doctest.h>

#include <functional>
#include <initializer_list>
#include <string>

#include "lockstep/core/error.hpp"

namespace lockstep::test {

/// Checks that `action` throws `Kind`, with every one of `phrases` in its message.
template <class Kind = Error>
void check_error(const std::function<void()>& action, std::initializer_list<std::string> phrases) {
  try {
    action();
  } catch (const Kind& error) {
    const std::string message = error.what();
    for (const std::string& phrase : phrases) {
      CHECK_MESSAGE(message.find(phrase) != std::string::npos, "'", phrase, "' not in: ", message);
    }
    return;
  }
  FAIL_CHECK("nothing was thrown; expected: ", (phrases.size() > 0 ? *phrases.begin() : ""));
}

}  // namespace lockstep::test
