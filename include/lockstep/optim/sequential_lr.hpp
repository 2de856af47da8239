#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/optim/schedule.hpp"

namespace lockstep::detail {

/// Takes over a schedule of any class.
struct OwnedSchedule {
  template <class Kind>
    requires std::derived_from<std::remove_cvref_t<Kind>, optim::Schedule>
  OwnedSchedule(Kind&& given) {
    static_assert(std::same_as<Kind, std::remove_cvref_t<Kind>>,
                  "lockstep: SequentialLR owns its schedules; build each in the list, or pass "
                  "std::move(schedule)");
    schedule = std::make_shared<std::remove_cvref_t<Kind>>(std::forward<Kind>(given));
  }

  std::shared_ptr<const optim::Schedule> schedule;
};

}  // namespace lockstep::detail

namespace lockstep::optim {

/// The options of `SequentialLR`.
struct SequentialLROptions {
  /// Schedules of the same optimizer, built in place or moved here.
  std::vector<detail::OwnedSchedule> schedulers{};
  /// The step at which each but the first takes over, in ascending order.
  std::vector<std::int64_t> milestones{};
};

/// Runs one schedule after another. Each starts from the initial rate, at its own step 0.
/// ```cpp
/// ls::optim::SequentialLR warm_then_cosine(
///     sgd, {.schedulers = {ls::optim::LinearLR(sgd, {.total_iters = 100}),
///                          ls::optim::CosineAnnealingLR(sgd, {.T_max = 900})},
///           .milestones = {100}});
/// ```
class SequentialLR final : public Schedule {
 public:
  SequentialLR(Optimizer& optimizer, const SequentialLROptions& options);

 private:
  bool scales_current_rate() const override { return false; }
  void adjust(detail::Settings& settings, double initial_lr, std::int64_t t) const override;

  SequentialLROptions options_;
};

}  // namespace lockstep::optim

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/sequential_lr-inl.hpp"
#endif
