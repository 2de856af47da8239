#pragma once

#include <lockstep/lockstep.hpp>

/// The column 1, 2, 3, 4.
__attribute__((visibility("default"))) lockstep::Tensor<float> inputs();

/// Fits a line through the origin to `targets`, on two replicas, and returns its slope.
float fit_slope(const lockstep::Tensor<float>& targets);
