#pragma once

#include <cstdint>
#include <string>

#include "lockstep/core/error.hpp"

namespace lockstep::detail::io {

/// Throws the error for a damaged file. The "it" is the path that `naming_file` puts in front.
[[noreturn]] LOCKSTEP_COLD inline void fail_damaged(const std::string& problem) {
  fail<CheckpointError>("it is damaged: ", problem, "; copy or download the file again");
}

/// Returns a saved count of steps. Refuses a count that no run could have reached, since the next
/// step might overflow it.
inline std::int64_t checked_steps(const std::string& key, std::int64_t steps) {
  if (steps < 0 || steps > std::int64_t{1} << 60) fail_damaged(concat("'", key, "' is ", steps));
  return steps;
}

}  // namespace lockstep::detail::io
