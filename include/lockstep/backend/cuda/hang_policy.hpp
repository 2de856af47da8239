#pragma once

#include <cstdio>
#include <cstdlib>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>

#include "lockstep/backend/hang.hpp"
#include "lockstep/core/deadline.hpp"

// This file decides when the process counts as hung, and what happens to it then.
namespace lockstep::detail::cuda {

struct HangPolicy {
  /// The grace period: how long an abort may take, and then how long a hung process has to exit by
  /// itself.
  Seconds grace{10};
  /// Whether the library ends a process that has hung, or that exits with an unreported abort, with
  /// a failure status.
  bool exits = true;

  static HangPolicy from_environment() {
    HangPolicy policy;
    if (const char* text = std::getenv("LOCKSTEP_ABORT_GRACE")) {
      std::istringstream number(text);
      number.imbue(std::locale::classic());
      double seconds = 0;
      if (!(number >> seconds) || !number.eof() || seconds <= 0) {
        fail<DeviceError>("cuda: LOCKSTEP_ABORT_GRACE is '", text,
                          "'; give a number of seconds above 0, such as 10");
      }
      policy.grace = Seconds(seconds);
    }
    if (const char* text = std::getenv("LOCKSTEP_EXIT_ON_HANG")) {
      policy.exits = std::string_view(text) == "1";
      if (!policy.exits && std::string_view(text) != "0") {
        fail<DeviceError>("cuda: LOCKSTEP_EXIT_ON_HANG is '", text, "'; give 0 or 1");
      }
    }
    return policy;
  }
};

/// Returns the policy, which is read from the environment when the first GPU starts.
LOCKSTEP_VISIBLE inline const HangPolicy& hang_policy() {
  static const HangPolicy policy = HangPolicy::from_environment();
  return policy;
}

/// Makes every later use of a GPU throw. It also prints the error, since the thread that would get
/// it may be the thread that hangs. Only the watchdog calls this, and only once.
inline void declare_hang(const std::string& cause) {
  const auto* report = new std::string("this process cannot use its GPUs again: " + cause +
                                       "; restart it from a checkpoint");
  const std::string ending = hang_policy().exits
                                 ? concat(" It ends within ", hang_policy().grace.count(),
                                          " s; LOCKSTEP_EXIT_ON_HANG=0 would keep it alive.")
                                 : "";
  std::fprintf(stderr, "lockstep: %s.%s\n", report->c_str(), ending.c_str());
  hang_report().store(report);
}

/// Ends the process, if the policy allows. It skips the remaining destructors and exit handlers,
/// since CUDA's own may wait for the GPUs.
inline void exit_with_failure() {
  if (!hang_policy().exits) return;
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace lockstep::detail::cuda
