#include "network.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

#include "machine.hpp"

namespace lockstep::sim {
namespace {

const char* folder() { return std::getenv("LOCKSTEP_SIM_NETWORK"); }

using Steps = std::deque<std::function<bool()>>;

void do_steps() {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(500))) {
    const std::scoped_lock lock(machine().mutex);
    if (machine().is_unloading) return;
    try {
      std::erase_if(immortal<Steps>(), [](const auto& step) { return step(); });
    } catch (const Violation& violation) {
      report(std::string("a collective between processes: ") + violation.what());
      return;
    }
  }
}

}  // namespace

bool has_network() { return folder() != nullptr; }

std::string Network::path(std::size_t round, int rank) const {
  std::ostringstream text;
  text << folder() << '/' << id_ << '.' << round << '.' << rank;
  return text.str();
}

void Network::post(std::size_t round, int rank, const std::string& letter) const {
  const std::string whole = path(round, rank);
  const std::string draft = whole + ".draft";
  const bool is_written = (std::ofstream(draft, std::ios::binary) << letter << std::flush).good();
  require(is_written && std::rename(draft.c_str(), whole.c_str()) == 0, "cannot write ", whole);
}

bool Network::has_letter(std::size_t round, int rank) const {
  return access(path(round, rank).c_str(), F_OK) == 0;
}

std::string Network::letter(std::size_t round, int rank) const {
  std::ostringstream text;
  text << std::ifstream(path(round, rank), std::ios::binary).rdbuf();
  return text.str();
}

void keep_doing(std::function<bool()> step) {
  static bool has_thread = false;
  if (!std::exchange(has_thread, true)) std::thread(do_steps).detach();
  immortal<Steps>().push_back(std::move(step));
}

}  // namespace lockstep::sim
