#pragma once

#include "lockstep/ops/operands.hpp"
#include "lockstep/optim/clip.hpp"

namespace lockstep::detail {

/// A value for a log, a metric or a progress bar: a number, a tensor of any type on any device, or
/// the result of `clip_grad_norm`. Making one does not wait for the device.
struct Logged : Term {
  using Term::Term;
  Logged(const GradientNorm& norm) : Term(norm.tensor()) {}
};

}  // namespace lockstep::detail
