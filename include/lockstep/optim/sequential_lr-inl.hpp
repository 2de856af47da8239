#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/optim/sequential_lr.hpp"

namespace lockstep::optim {

LOCKSTEP_INLINE SequentialLR::SequentialLR(Optimizer& optimizer, const SequentialLROptions& options)
    : Schedule("SequentialLR", optimizer), options_(options) {
  if (options.schedulers.size() != options.milestones.size() + 1) {
    detail::fail("SequentialLR: there are ", options.schedulers.size(), " schedulers and ",
                 options.milestones.size(), " milestones; give one scheduler more than milestones");
  }
  for (const detail::OwnedSchedule& each : options.schedulers) {
    if (each.schedule->core_ == core_) continue;
    detail::fail("SequentialLR: the ", each.schedule->name(),
                 " belongs to another optimizer; build all on the same");
  }
  std::int64_t last = 0;
  for (const std::int64_t milestone : options.milestones) {
    if (milestone < last) {
      detail::fail("SequentialLR: the milestone ", milestone, " comes after step ", last,
                   "; list them in ascending order");
    }
    last = milestone;
  }
  apply(0);
}

LOCKSTEP_INLINE void SequentialLR::adjust(detail::Settings& settings, double initial_lr,
                                          std::int64_t t) const {
  std::size_t index = 0;
  while (index < options_.milestones.size() && options_.milestones[index] <= t) ++index;
  const std::int64_t start = index == 0 ? 0 : options_.milestones[index - 1];
  // At step 0 this also undoes what the schedules did to the rate when they were built.
  if (t == start) settings.lr = initial_lr;
  options_.schedulers[index].schedule->adjust(settings, initial_lr, t - start);
}

}  // namespace lockstep::optim
