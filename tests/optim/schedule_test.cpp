#include "io/files.hpp"
#include "support/values.hpp"
#include "support/warnings.hpp"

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

TEST_CASE("one cycle takes a rate for each group") {
  optim::SGD sgd = unit_rate();
  sgd.add_group(ParameterList{Parameter(reals({0}))});
  const optim::OneCycleLR cycle(sgd, {.total_steps = 6, .div_factor = 4, .max_lrs = {2, 8}});
  check_values(reals({sgd.lr(0), sgd.lr(1)}), {0.5, 2});
  check_error([&] { optim::OneCycleLR(sgd, {.total_steps = 6, .max_lrs = {1}}); }, {"2 groups"});
}

TEST_CASE("schedules in sequence each start from the first rate, also in a resumed run") {
  const ScratchFolder folder;
  Parameter<double> w = reals({0});
  for (const bool resumes : {false, true}) {
    optim::SGD sgd({w}, {.lr = 1});
    optim::SequentialLR all(
        sgd, {.schedulers = {optim::ConstantLR(sgd, {.factor = 0.2, .total_iters = 1}),
                             optim::ExponentialLR(sgd, {.gamma = 0.5}),
                             optim::MultiStepLR(sgd, {.milestones = {2, 1, 2}}),
                             optim::CosineAnnealingWarmRestarts(sgd, {.T_0 = 1, .T_mult = 2})},
              .milestones = {2, 5, 8}});
    if (resumes) {
      load_checkpoint(folder / "run", w, sgd, all);
    } else {
      check_rates(sgd, {&all}, {0.2, 1, 1});
      save_checkpoint(folder / "run", w, sgd, all);
    }
    check_rates(sgd, {&all}, {0.5, 0.25, 1, 0.1, 0.001, 1, 1, 0.5, 1});
    check_error([&] { optim::SequentialLR(sgd, {.milestones = {3}}); }, {"0 schedulers"});
  }
}

TEST_CASE("a plateau lowers the rate, and a checkpoint keeps its count of bad steps") {
  const ScratchFolder folder;
  optim::SGD sgd = unit_rate();
  const optim::ReduceLROnPlateauOptions options{
      .factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 0.3};
  optim::ReduceLROnPlateau first(sgd, options);
  for (const double loss : {3.0, 2.0, 1.9999}) first.step(loss);
  save_checkpoint(folder / "run", first);
  optim::ReduceLROnPlateau second(sgd, options);
  load_checkpoint(folder / "run", second);
  for (const double rate : {0.5, 0.5, 0.5, 0.3}) {
    second.step(2);
    CHECK(sgd.lr() == rate);
  }
  check_error([&] { optim::ReduceLROnPlateau(sgd, {.mode = "best"}); }, {"'best'", "'min'"});
}

TEST_CASE("a schedule that follows a spent one starts from the user's rate") {
  for (const double least : {0.0, 0.2}) {
    optim::SGD sgd = unit_rate();
    const std::string warnings = warnings_from([&] {
      for (int cycle = 0; cycle < 3; ++cycle) {
        optim::CosineAnnealingLR cosine(sgd, {.T_max = 2, .eta_min = least});
        check_rates(sgd, {&cosine}, {1, (1 + least) / 2});
        CHECK(sgd.lr() == least);
      }
    });
    CHECK(warnings.empty());
  }
  optim::SGD sgd = unit_rate();
  optim::LinearLR decay(sgd, {.start_factor = 1, .end_factor = 0, .total_iters = 2});
  check_rates(sgd, {&decay}, {1, 0.5});
  optim::LinearLR warm_up(sgd, {.start_factor = 0.5, .total_iters = 1});
  optim::StepLR steps(sgd, {.step_size = 2, .gamma = 0.1});
  check_rates(sgd, {&warm_up, &steps}, {0.5, 1, 0.1});
}

TEST_CASE("a schedule that follows a decay goes on from it, and warns unless set_lr came first") {
  optim::SGD sgd = unit_rate();
  const auto halve = [&](double from) {
    optim::StepLR steps(sgd, {.step_size = 1, .gamma = 0.5});
    check_rates(sgd, {&steps}, {from});
  };
  CHECK(warnings_from([&] { halve(1); }).empty());
  CHECK(warnings_from([&] { halve(0.5); }).find("call set_lr") != std::string::npos);
  sgd.set_lr(sgd.lr());
  CHECK(warnings_from([&] { halve(0.25); }).empty());
  sgd.set_lr(3);
  optim::LambdaLR third(sgd, [](std::int64_t) { return 1.0 / 3; });
  check_rates(sgd, {&third}, {1, 1});
}

TEST_CASE("a schedule that follows a finished warm-up does not warn") {
  optim::SGD sgd = unit_rate();
  optim::LinearLR warm_up(sgd, {.start_factor = 0.01, .total_iters = 700});
  for (int step = 0; step < 700; ++step) warm_up.step();
  CHECK(warnings_from([&] { optim::CosineAnnealingLR(sgd, {.T_max = 2}); }).empty());
}

/// A run that was saved after two steps, whose rates were 0.25 and 0.375.
struct SavedRun {
  struct Schedules {
    optim::LinearLR warm_up;
    optim::StepLR steps;
  };

  SavedRun() {
    optim::SGD first({w}, {.lr = 1});
    auto [warm_up, steps] = schedules_for(first);
    check_rates(first, {&warm_up, &steps}, {0.25, 0.375});
    save_checkpoint(file, w, first, warm_up, steps);
  }
  static Schedules schedules_for(optim::Optimizer& optimizer) {
    return {optim::LinearLR(optimizer, {.start_factor = 0.25, .total_iters = 1}),
            optim::StepLR(optimizer, {.step_size = 1, .gamma = 0.375})};
  }

  ScratchFolder folder;
  std::string file = folder / "run";
  Parameter<double> w = reals({0});
  optim::SGD sgd{{w}, {.lr = 1}};
  static constexpr double saved_rate = 0.375 * 0.375;
};

TEST_CASE_FIXTURE(SavedRun, "a schedule built after a load starts from the user's rate") {
  for (const bool is_confirmed : {false, true}) {
    load_checkpoint(file, w, sgd);
    CHECK(sgd.lr() == saved_rate);
    const std::string warnings = warnings_from([&] {
      optim::CosineAnnealingLR cosine(sgd, {.T_max = 2});
      if (is_confirmed) cosine.resume_at(0);
      check_rates(sgd, {&cosine}, {1, 0.5, 0});
    });
    CHECK(warnings.empty() == is_confirmed);
    CHECK((warnings.find("resume_at") == std::string::npos) == is_confirmed);
  }
}

TEST_CASE_FIXTURE(SavedRun, "schedules built after a load go on with the saved run if resumed") {
  for (const bool is_from_file : {false, true}) {
    const std::string warnings = warnings_from([&] {
      load_checkpoint(file, w, sgd);
      auto [warm_up, steps] = schedules_for(sgd);
      if (is_from_file) {
        load_checkpoint(file, warm_up, steps);
      } else {
        warm_up.resume_at(2);
        steps.resume_at(2);
      }
      check_rates(sgd, {&warm_up, &steps}, {saved_rate, saved_rate * 0.375});
    });
    CHECK(warnings.empty());
  }
}

TEST_CASE_FIXTURE(SavedRun, "resume_at also restores a loaded rate that was set by hand") {
  load_checkpoint(file, w, sgd);
  sgd.set_lr(0.25);
  save_checkpoint(file, w, sgd);
  load_checkpoint(file, w, sgd);
  optim::LinearLR warm_up(sgd, {.start_factor = 0.125, .total_iters = 5});
  warm_up.resume_at(40);
  check_rates(sgd, {&warm_up}, {0.25, 0.25});
  // The initial rate is the saved run's too.
  optim::LambdaLR constant(sgd, [](std::int64_t) { return 1.0; });
  CHECK(sgd.lr() == 1);
}

TEST_CASE_FIXTURE(SavedRun, "rates that are set by hand in epoch 0 do not lower later restarts") {
  optim::CosineAnnealingWarmRestarts restarts(sgd, {.T_0 = 10});
  for (const double epoch : {0.0, 0.25, 0.5}) {
    restarts.step(epoch);
    sgd.set_lr(sgd.lr() / 4);
  }
  restarts.step(10.0);
  CHECK(sgd.lr() == 1);
}

TEST_CASE_FIXTURE(SavedRun, "a resumed run begins its next schedule as the unbroken one does") {
  auto [warm_up, steps] = schedules_for(sgd);
  load_checkpoint(file, w, sgd, warm_up, steps);
  CHECK_FALSE(warnings_from([&] { optim::CosineAnnealingLR(sgd, {.T_max = 2}); }).empty());
  CHECK(sgd.lr() == saved_rate);

  sgd.set_lr(0.7);
  save_checkpoint(file, w, sgd);
  optim::SGD other({w}, {.lr = 1});
  load_checkpoint(file, w, other);
  optim::CosineAnnealingLR cosine(other, {.T_max = 2});
  check_rates(other, {&cosine}, {0.7, 0.35});
}

}  // namespace lockstep::test::schedules
