#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/devices.hpp"

namespace bench {

using namespace lockstep;
using namespace lockstep::detail;

using Action = std::function<void()>;

enum class ConvPass : std::uint8_t { forward, data, filter };

/// An action, and the yardstick that it takes turns with. Both own their data.
struct Trial {
  Action ours;
  Action yardstick{};
  double amount = 0;            ///< The bytes that ours moves, or its floating-point operations.
  double yardstick_amount = 0;  ///< If 0, the same.
};

/// A GPU runs a burst, so that the wait at its end counts for little.
inline double seconds_of(const Action& action, const std::vector<Device>& devices) {
  const int burst = devices.front().is_cuda() ? 20 : 1;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < burst; ++i) action();
  for (const Device device : devices) synchronize(device);
  return Seconds(Clock::now() - start).count() / burst;
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Registers a benchmark that reports its rate in `unit`, billions a second, and as a share of the
/// yardstick's rate under the name `versus`.
inline void add(const std::string& name, const std::vector<Device>& devices,
                const std::string& unit, const std::string& versus,
                std::function<Trial()> prepare) {
  const auto run = [=, prepare = std::move(prepare)](benchmark::State& state) {
    const Trial trial = prepare();
    std::vector<double> ours;
    std::vector<double> theirs;
    seconds_of(trial.ours, devices);
    if (trial.yardstick) seconds_of(trial.yardstick, devices);
    for ([[maybe_unused]] auto iteration : state) {
      state.SetIterationTime(ours.emplace_back(seconds_of(trial.ours, devices)));
      if (trial.yardstick) theirs.push_back(seconds_of(trial.yardstick, devices));
    }
    if (trial.amount == 0) return;
    const double rate = trial.amount / median(ours);
    state.counters[unit] = rate / 1e9;
    const double their_amount = trial.yardstick_amount > 0 ? trial.yardstick_amount : trial.amount;
    if (trial.yardstick) state.counters[versus] = rate * median(theirs) / their_amount;
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->UseManualTime()->Unit(benchmark::kMicrosecond);
}

/// Uniform in [-1, 1); channels-last if it has four dimensions.
inline Array noise(const Shape& shape, Device device, DType dtype = DType::float32) {
  Array array = empty_array(shape, dtype, device);
  array.queue().random(array, {.shift = -1, .scale = 2});
  if (shape.dims() == 4) array.strides = channels_last_strides(shape);
  return array;
}

}  // namespace bench
