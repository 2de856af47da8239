#pragma once

#include <cstdint>
#include <string>

#include "lockstep/io/parts.hpp"

namespace lockstep::detail::io {

inline std::int64_t saved_count(const State& metadata, const std::string& key) {
  return checked_steps(key, metadata.get<std::int64_t>(key));
}

LOCKSTEP_INLINE Part average_part(WeightAverage& average, const Inventory& module) {
  Part part{.label = "average", .kind = "AveragedModel", .tensors = average.with_masters(module)};
  part.store = [&average](State& metadata, const std::string& key) {
    metadata.set(key + ".n_averaged", average.count);
  };
  part.restore = [&average](const State& metadata, const std::string& key) {
    average.count = saved_count(metadata, key + ".n_averaged");
  };
  return part;
}

LOCKSTEP_INLINE Part plateau_part(PlateauProgress& progress) {
  Part part{.label = "schedule", .kind = "ReduceLROnPlateau"};
  part.store = [&progress](State& metadata, const std::string& key) {
    metadata.set(key + ".steps", progress.steps)
        .set(key + ".best", progress.best)
        .set(key + ".num_bad_epochs", progress.num_bad_epochs)
        .set(key + ".cooldown_counter", progress.cooldown_counter);
  };
  part.restore = [&progress](const State& metadata, const std::string& key) {
    progress =
        PlateauProgress{saved_count(metadata, key + ".steps"), metadata.get<double>(key + ".best"),
                        saved_count(metadata, key + ".num_bad_epochs"),
                        saved_count(metadata, key + ".cooldown_counter")};
  };
  return part;
}

/// The keys are those of PyTorch's `state_dict`. A disabled scaler saves and loads nothing.
LOCKSTEP_INLINE Part scaler_part(optim::GradScaler& scaler) {
  Part part{.label = "scaler", .kind = "GradScaler"};
  if (!scaler.is_enabled()) return part;
  part.store = [&scaler](State& metadata, const std::string& key) {
    metadata.set(key + ".scale", scaler.get_scale())
        .set(key + ".growth_factor", scaler.get_growth_factor())
        .set(key + ".backoff_factor", scaler.get_backoff_factor())
        .set(key + ".growth_interval", scaler.get_growth_interval())
        .set(key + "._growth_tracker", scaler.get_growth_tracker());
  };
  part.restore = [&scaler](const State& metadata, const std::string& key) {
    if (!metadata.contains(key + ".scale")) {
      fail<CheckpointError>("its part '", key,
                            "' was saved from a disabled GradScaler, and has no ",
                            "scale; load the other parts without it");
    }
    const optim::GradScalerOptions saved{metadata.get<double>(key + ".scale"),
                                         metadata.get<double>(key + ".growth_factor"),
                                         metadata.get<double>(key + ".backoff_factor"),
                                         metadata.get<std::int64_t>(key + ".growth_interval")};
    const std::int64_t growth_tracker = saved_count(metadata, key + "._growth_tracker");
    try {
      resume_scaler(scaler, saved, growth_tracker);
    } catch (const Error& error) {
      fail_damaged(error.what());
    }
  };
  return part;
}

}  // namespace lockstep::detail::io
