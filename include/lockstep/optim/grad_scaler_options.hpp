#pragma once

#include <cstdint>

namespace lockstep::optim {

/// The settings of a `GradScaler`. With a process group, every process must give the same.
struct GradScalerOptions {
  double init_scale = 65536;            ///< The first scale: positive, and rounded to `float`.
  double growth_factor = 2;             ///< Above 1. It multiplies the scale when that grows.
  double backoff_factor = 0.5;          ///< Between 0 and 1. It does so after an overflow.
  std::int64_t growth_interval = 2000;  ///< The scale grows after so many updates with no overflow.
  bool enabled = true;                  ///< If not, nothing is scaled, and no step is skipped.
};

}  // namespace lockstep::optim
