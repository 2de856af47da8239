#pragma once

#include <doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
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

/// What a child process prints while `action` and its work run, and the signal that ends it.
inline std::string last_words(const std::function<void()>& action) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const int number : {SIGSEGV, SIGABRT}) std::signal(number, SIG_DFL);
    dup2(ends[1], STDERR_FILENO);
    action();
    sim::drain();
    _exit(0);
  }
  close(ends[1]);
  std::string words;
  for (char letter = 0; read(ends[0], &letter, 1) == 1;) words += letter;
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? words + "signal " + std::to_string(WTERMSIG(status)) : words;
}

}  // namespace lockstep::test
