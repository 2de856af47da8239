#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <vector>

#include "control.hpp"

namespace lockstep::sim {

/// The state that all parts of the simulator share. One lock covers it, theirs, and the running of
/// work, which falls to whichever thread is waiting.
struct Machine {
  std::mutex mutex;
  std::vector<Resources> gpus;
  std::vector<int> installed_as;  ///< Each GPU's number before CUDA_VISIBLE_DEVICES applies.
  Schedule schedule;
  std::minstd_rand random;
  Faults faults;
  std::int64_t failing_calls_seen = 0;
  std::int64_t collectives_seen = 0;
  std::int64_t faults_struck = 0;
  Counters counters;
  std::optional<std::vector<Queued>> trace;
  ViolationHandler on_violation;
  bool is_unloading = false;
};

Machine& machine();

/// Never destroyed, so that a call during exit is reported and does not crash.
template <class T>
T& immortal() {
  static T* const instance = new T;
  return *instance;
}

inline constexpr int max_gpus = 64;
inline constexpr int no_device = -1;

/// The device whose context the calling thread has made current.
int& bound_device();
/// For a call that needs a context. Without one it starts device 0's, as the real runtime does.
int current_device();

void report(const std::string& violation);
void record(Queued work);
/// Counts a call, and says whether it is one that is to fail.
bool is_struck(std::string_view function);

/// Lets other threads in while it lives.
class Unlocked {
 public:
  Unlocked() { machine().mutex.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { machine().mutex.lock(); }
};

/// Holds the calling thread inside its vendor function.
template <class Condition>
void block_while(const Condition& is_blocked) {
  while (is_blocked()) {
    const Unlocked unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

inline void block_if_asked(std::string_view function) {
  block_while([&] { return function == machine().faults.blocking_call; });
}

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void violate(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Violation(text.str());
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) violate(parts...);
}

/// The frame of every vendor function: `failure` is its answer to a fault or a violation. A body
/// that returns nothing has succeeded, which is 0 in all four libraries.
template <class Status, class Body>
Status vendor_call(const char* function, Status failure, const Body& body) {
  const std::scoped_lock lock(machine().mutex);
  try {
    require(!machine().is_unloading, "called while the process exits");
    if (is_struck(function)) return failure;
    block_if_asked(function);
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Status{};
    } else {
      return body();
    }
  } catch (const Violation& violation) {
    report(std::string(function) + ": " + violation.what());
    return failure;
  }
}

}  // namespace lockstep::sim
