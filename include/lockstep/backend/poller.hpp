#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "lockstep/core/deadline.hpp"
#include "lockstep/core/yield.hpp"

namespace lockstep::detail {

/// Paces a polling loop. It only yields at first, so that a short wait ends without delay. Later it
/// sleeps, so that a long wait leaves the core to other threads.
class Poller {
 public:
  Seconds waited() const { return Clock::now() - start_; }

  void pause() const {
    if (const Seconds so_far = waited(); so_far > std::chrono::milliseconds(2) || !try_yield()) {
      std::this_thread::sleep_for(std::min(so_far / 200, Seconds(1e-3)));
    }
  }

 private:
  Clock::time_point start_ = Clock::now();
};

}  // namespace lockstep::detail
