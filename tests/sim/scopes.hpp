#pragma once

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

/// One extreme shows a read that comes too early, and the other a write that does.
inline std::vector<sim::Schedule> hostile_schedules() {
  return {{sim::Order::needed},
          {sim::Order::others},
          {sim::Order::shuffled, 1},
          {sim::Order::shuffled, 2}};
}

}  // namespace lockstep::test
