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

}  // namespace lockstep::detail::io
