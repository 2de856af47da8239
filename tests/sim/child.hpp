#pragma once

#include <doctest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep::test {

/// How a process ended, and all that it printed.
struct Ending {
  int status = -1;
  std::string output;

  bool says(const std::string& phrase) const { return output.find(phrase) != std::string::npos; }

  void check(int expected, std::initializer_list<std::string> phrases) const {
    CHECK_MESSAGE(status == expected, output);
    for (const std::string& phrase : phrases) {
      CHECK_MESSAGE(says(phrase), "'", phrase, "' not in: ", output);
    }
  }
};

/// Runs the present test case again in a new process, which has used no GPU, with more `variables`.
/// There this call runs `body` and exits. So a test case has one such call, at its start.
inline Ending in_new_process(std::vector<std::string> variables,
                             const std::function<void()>& body) {
  if (std::getenv("LOCKSTEP_TEST_IS_CHILD") != nullptr) {
    alarm(100);
    body();
    std::exit(0);
  }
  std::string program = "/proc/self/exe";
  std::string filter = doctest::getContextOptions()->currentTest->m_name;
  std::ranges::replace(filter, ',', '?');
  filter.insert(0, "--test-case=");
  char* arguments[] = {program.data(), filter.data(), nullptr};
  variables.emplace_back("LOCKSTEP_TEST_IS_CHILD=1");
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    variables.emplace_back(*inherited);
  }
  std::vector<char*> environment(variables.size() + 1);
  std::ranges::transform(variables, environment.begin(), [](std::string& v) { return v.data(); });

  int ends[2];
  REQUIRE(pipe(ends) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, environment.data()) ==
          0);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  Ending ending;
  for (char letter = 0; read(ends[0], &letter, 1) == 1;) ending.output += letter;
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFEXITED(status)) ending.status = WEXITSTATUS(status);
  return ending;
}

/// In such a process, prints "<name> threw " and the `DeviceError`, or "<name> returned".
inline void attempt(const char* name, const std::function<void()>& action) {
  try {
    action();
    std::printf("%s returned\n", name);
  } catch (const DeviceError& error) {
    std::printf("%s threw %s\n", name, error.what());
  }
  std::fflush(stdout);
}

}  // namespace lockstep::test
