#include "machine.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "streams.hpp"

namespace lockstep::sim {
namespace {

[[noreturn]] void stop(const std::string& message) {
  std::fprintf(stderr, "simulator: %s\n", message.c_str());
  std::abort();
}

std::optional<int> parse_count(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

int setting(const std::string& name, int otherwise, int least, int most) {
  const char* text = std::getenv(name.c_str());
  const int value = text != nullptr ? parse_count(text).value_or(-1) : otherwise;
  if (value < least || value > most) {
    stop(name + " must be a number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

std::vector<int> visible_gpus() {
  const int installed = setting("LOCKSTEP_SIM_GPUS", 4, 0, max_gpus);
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<int> visible(list == nullptr ? installed : 0);
  std::iota(visible.begin(), visible.end(), 0);
  if (list == nullptr) return visible;
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const int index = parse_count(entry).value_or(installed);
    if (index >= installed) break;  // An invalid entry ends the list.
    if (std::ranges::count(visible, index) == 0) visible.push_back(index);
  }
  return visible;
}

Schedule first_schedule() {
  const char* text = std::getenv("LOCKSTEP_SIM_SCHEDULE");
  const std::string_view name = text != nullptr ? text : "needed";
  if (name == "needed") return {.order = Order::needed};
  if (name == "others") return {.order = Order::others};
  const std::optional<int> seed = parse_count(name);
  if (!seed) stop("LOCKSTEP_SIM_SCHEDULE must be 'needed', 'others' or a number");
  return {.order = Order::shuffled, .seed = static_cast<std::uint32_t>(*seed)};
}

Machine* start_machine() {
  auto* started = new Machine;
  started->installed_as = visible_gpus();
  started->gpus.resize(started->installed_as.size());
  started->schedule = first_schedule();
  started->random.seed(started->schedule.seed + 1);
  started->on_violation = stop;
  // As the real runtime does: objects made before the first call are destroyed after it has gone.
  std::atexit([] {
    const std::scoped_lock lock(machine().mutex);
    machine().is_unloading = true;
  });
  return started;
}

}  // namespace

Machine& machine() {
  static Machine* const instance = start_machine();
  return *instance;
}

int& bound_device() {
  thread_local int device = no_device;
  return device;
}

int current_device() {
  if (bound_device() == no_device) bound_device() = 0;
  machine().gpus[bound_device()].has_context = true;
  return bound_device();
}

void report(const std::string& violation) { machine().on_violation(violation); }

void record(Queued work) {
  machine().counters.memory_traffic += work.memory_traffic.value_or(0);
  if (auto& trace = machine().trace) trace->push_back(std::move(work));
}

bool is_struck(std::string_view function) {
  Machine& state = machine();
  if (function != state.faults.failing_call) return false;
  const std::int64_t past = ++state.failing_calls_seen - state.faults.nth;
  if (past < 0 || past >= state.faults.times) return false;
  ++state.faults_struck;
  return true;
}

int gpu_count() { return static_cast<int>(machine().gpus.size()); }

Schedule set_schedule(Schedule schedule) {
  const std::scoped_lock lock(machine().mutex);
  machine().random.seed(schedule.seed + 1);
  return std::exchange(machine().schedule, schedule);
}

void drain() {
  const std::scoped_lock lock(machine().mutex);
  run_all_that_can_run();
}

ViolationHandler set_violation_handler(ViolationHandler handler) {
  const std::scoped_lock lock(machine().mutex);
  return std::exchange(machine().on_violation, std::move(handler));
}

void set_faults(Faults faults) {
  Machine& state = machine();
  const std::scoped_lock lock(state.mutex);
  state.faults = std::move(faults);
  state.failing_calls_seen = state.collectives_seen = state.faults_struck = 0;
}

std::int64_t faults_struck() {
  const std::scoped_lock lock(machine().mutex);
  return machine().faults_struck;
}

Counters counters() {
  const std::scoped_lock lock(machine().mutex);
  return machine().counters;
}

void reset_counters() {
  const std::scoped_lock lock(machine().mutex);
  machine().counters = {};
}

Resources resources(int gpu) {
  const std::scoped_lock lock(machine().mutex);
  return machine().gpus.at(static_cast<std::size_t>(gpu));
}

std::vector<Queued> trace(const std::function<void()>& action) {
  const auto swap = [](std::optional<std::vector<Queued>> next) {
    const std::scoped_lock lock(machine().mutex);
    return std::exchange(machine().trace, std::move(next)).value_or(std::vector<Queued>{});
  };
  swap(std::vector<Queued>{});
  action();
  return swap(std::nullopt);
}

}  // namespace lockstep::sim
