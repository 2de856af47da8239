// Reads the names of operations from standard input, one to a line, and answers each with the
// median seconds of a call on one CPU device. compare.py is on the other side.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "operations/table.hpp"

namespace {

double median_seconds(const timed::Call& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds;
  const auto end = Clock::now() + std::chrono::milliseconds(60);
  while (seconds.size() < 3 || Clock::now() < end) {
    const auto start = Clock::now();
    call();
    lockstep::synchronize("cpu");
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int main() {
  for (std::string name; std::getline(std::cin, name);) {
    std::cout << median_seconds(timed::operations().at(name)()) << '\n' << std::flush;
  }
}
