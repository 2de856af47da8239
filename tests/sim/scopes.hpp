#pragma once

#include <doctest.h>

#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

#include "sim/simulator/control.hpp"

namespace lockstep::test {

class [[nodiscard]] WithFaults {
 public:
  explicit WithFaults(sim::Faults faults) { sim::set_faults(std::move(faults)); }
  WithFaults(const WithFaults&) = delete;
  WithFaults& operator=(const WithFaults&) = delete;
  ~WithFaults() { sim::set_faults({}); }
};

class [[nodiscard]] WithSchedule {
 public:
  explicit WithSchedule(sim::Schedule schedule) : before_(sim::set_schedule(schedule)) {}
  WithSchedule(const WithSchedule&) = delete;
  WithSchedule& operator=(const WithSchedule&) = delete;
  ~WithSchedule() { sim::set_schedule(before_); }

 private:
  sim::Schedule before_;
};

/// For a variable that is not otherwise set.
class [[nodiscard]] WithVariable {
 public:
  WithVariable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  WithVariable(const WithVariable&) = delete;
  WithVariable& operator=(const WithVariable&) = delete;
  ~WithVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

/// Runs `body` with blocking communicators, and again with non-blocking ones.
inline void in_both_nccl_modes(const std::function<void()>& body) {
  for (const char* blocks : {"1", "0"}) {
    INFO("NCCL_COMM_BLOCKING=", blocks[0]);
    const WithVariable mode("NCCL_COMM_BLOCKING", blocks);
    body();
  }
}

/// One extreme shows a read that comes too early, and the other a write that does.
inline std::vector<sim::Schedule> hostile_schedules() {
  return {{sim::Order::needed},
          {sim::Order::others},
          {sim::Order::shuffled, 1},
          {sim::Order::shuffled, 2}};
}

}  // namespace lockstep::test
