#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/devices.hpp"
#include "lockstep/io/json.hpp"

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

/// The members of a JSON object that hold a trial's figures. It runs for a tenth of a second, and
/// at least five times.
inline std::string figures_of(const Trial& trial, const std::vector<Device>& devices,
                              const std::string& unit, const std::string& versus) {
  seconds_of(trial.ours, devices);
  if (trial.yardstick) seconds_of(trial.yardstick, devices);
  std::vector<double> ours;
  std::vector<double> theirs;
  const Clock::time_point start = Clock::now();
  while (ours.size() < 5 || Clock::now() - start < Seconds(0.1)) {
    ours.push_back(seconds_of(trial.ours, devices));
    if (trial.yardstick) theirs.push_back(seconds_of(trial.yardstick, devices));
  }
  std::string figures = concat(R"("iterations": )", ours.size(), R"(, "real_time": )",
                               median(ours) * 1e6, R"(, "time_unit": "us")");
  if (trial.amount == 0) return figures;
  const double rate = trial.amount / median(ours);
  figures += concat(", \"", unit, "\": ", rate / 1e9);
  if (!trial.yardstick) return figures;
  const double their_amount = trial.yardstick_amount > 0 ? trial.yardstick_amount : trial.amount;
  return concat(figures, ", \"", versus, "\": ", rate * median(theirs) / their_amount);
}

/// Runs a benchmark and prints a line of JSON: its median time, its rate in `unit`, billions a
/// second, and that rate as a share of the yardstick's under the name `versus`. If it throws, the
/// line holds the error instead, and the next benchmark still runs.
inline void measure(const std::string& name, const std::vector<Device>& devices,
                    const std::string& unit, const std::string& versus,
                    const std::function<Trial()>& prepare) {
  std::string members;
  try {
    members = figures_of(prepare(), devices, unit, versus);
  } catch (const std::exception& error) {
    members = R"("error": )" + io::json_label(error.what());
  }
  std::cout << R"({"name": )" << io::json_label(name) << ", " << members << "}\n" << std::flush;
}

/// Uniform in [-1, 1); channels-last if it has four dimensions.
inline Array noise(const Shape& shape, Device device, DType dtype = DType::float32) {
  Array array = empty_array(shape, dtype, device);
  array.queue().random(array, {.shift = -1, .scale = 2});
  if (shape.dims() == 4) array.strides = channels_last_strides(shape);
  return array;
}

}  // namespace bench
