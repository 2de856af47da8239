#include "support/values.hpp"

namespace lockstep::test::schedules {

optim::SGD unit_rate() { return optim::SGD({Parameter(reals({0}))}, {.lr = 1, .momentum = 0.5}); }

void check_rates(const optim::Optimizer& optimizer, const std::vector<optim::Schedule*>& schedules,
                 const std::vector<double>& expected) {
  std::vector<double> rates;
  while (rates.size() < expected.size()) {
    rates.push_back(optimizer.lr());
    for (optim::Schedule* schedule : schedules) schedule->step();
  }
  check_values(reals(rates), expected, 1e-12);
}

TEST_CASE("the cosine schedule falls to its floor, and rises again") {
  optim::SGD sgd = unit_rate();
  optim::CosineAnnealingLR cosine(sgd, {.T_max = 3, .eta_min = 0.2});
  check_rates(sgd, {&cosine}, {1, 0.8, 0.4, 0.2, 0.4, 0.8, 1});
  check_error([&] { optim::CosineAnnealingLR(sgd, {}); }, {"T_max is 0"});
}

TEST_CASE("a warm-up and a step schedule multiply") {
  optim::SGD sgd = unit_rate();
  optim::LinearLR warm_up(sgd, {.start_factor = 0.25, .total_iters = 3});
  optim::StepLR steps(sgd, {.step_size = 2, .gamma = 0.1});
  check_rates(sgd, {&warm_up, &steps}, {0.25, 0.5, 0.075, 0.1, 0.01});
}

TEST_CASE("a function of the step scales the first rate") {
  optim::SGD sgd = unit_rate();
  optim::LambdaLR harmonic(sgd,
                           [](std::int64_t step) { return 1.0 / static_cast<double>(step + 2); });
  check_rates(sgd, {&harmonic}, {0.5, 1.0 / 3, 0.25});
}

TEST_CASE("one cycle gives PyTorch's rates and momentum") {
  optim::SGD sgd = unit_rate();
  optim::OneCycleLR cycle(sgd, {.max_lr = 2, .total_steps = 6, .pct_start = 0.5});
  check_rates(sgd, {&cycle}, {0.08, 1.04, 2});
  CHECK(detail::core_of(sgd)->groups[0].settings.number("momentum") == doctest::Approx(0.875));
  check_rates(sgd, {&cycle}, {1.500002, 0.500006, 8e-6, 8e-6});
}

}  // namespace lockstep::test::schedules
