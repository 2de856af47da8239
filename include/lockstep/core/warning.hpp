#pragma once

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// The warnings that this process has printed. Tests read and clear them.
struct Warnings {
  std::mutex mutex;
  std::set<std::string> printed;
};

LOCKSTEP_VISIBLE inline Warnings& warnings() {
  static auto* const state = new Warnings;
  return *state;
}

/// Prints `message` on standard error, unless it has been printed before. This is for code that is
/// probably wrong, but that a right program could contain too. The message must give a way to end
/// the warning.
LOCKSTEP_COLD inline void warn_once(const std::string& message) {
  const std::lock_guard lock(warnings().mutex);
  if (!warnings().printed.insert(message).second) return;
  static_cast<void>(std::fprintf(stderr, "lockstep: warning: %s\n", message.c_str()));
}

}  // namespace lockstep::detail
