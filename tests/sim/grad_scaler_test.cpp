#include "optim/own_optimizers.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"

namespace lockstep::test::scaler_on_gpus {

TEST_CASE("a scaled step waits for no GPU, whether it is taken or skipped") {
  for (const auto& order : hostile_schedules()) {
    const WithSchedule schedule(order);
    DataParallel net(nn::BatchNorm1d<bfloat16>(2), {.devices = gpus({0, 1, 2})});
    optim::Adam adam({net.module().weight});
    Lion lion({net.module().bias}, 1);
    optim::GradScaler scaler({.init_scale = 8, .growth_interval = 1});
    const Tensor<bfloat16> x = randn<bfloat16>({6, 2}, gpu(0));
    const auto step = [&](double factor) {
      net.zero_grad();
      const auto loss = [&](auto& m, const auto& rows) { return scaler.scale(batch_sum(m(rows))); };
      (net.run(loss, x) * factor).backward();
      scaler.unscale_(adam);
      clip_grad_norm({net.module().weight}, 1);
      scaler.step(adam);
      scaler.step(lion);
      scaler.update();
    };
    for (int i = 0; i < 3; ++i) step(HUGE_VAL);
    for (const double factor : {HUGE_VAL, 1.0}) {
      for (const Device place : net.devices()) synchronize(place);
      sim::reset_counters();
      step(factor);
      memory_summary(gpu(1));
      CHECK(sim::counters().host_waits == 0);
      CHECK(sim::counters().bytes_downloaded == 0);
      CHECK(sim::counters().raw_allocations == 0);
      CHECK(scaler.get_scale() == (factor == 1 ? 1 : 0.5));
      CHECK(cast<float>(net.replica(2).bias).to_vector() == std::vector(2, factor == 1 ? -1.F : 0));
    }
  }
}

TEST_CASE("a bad label skips a scaled step whose gradients are finite") {
  TinyTraining training(gpus({0, 1}));
  optim::GradScaler scaler;
  const auto before = training.weights();
  training.labels = tensor<std::int64_t>({3, 1, 4, 1, 5, 9, 10});
  scaler.scale(training.forward()).backward();
  scaler.step(training.adam);
  check_error([&] { training.wait(); }, {"label 10"});
  CHECK((training.weights() == before));
}

TEST_CASE("running out of memory anywhere in a scaled step loses nothing") {
  int nth = 0;
  for (bool is_struck = true; is_struck;) {
    ++nth;
    CAPTURE(nth);
    const Parameter<double> w = ones<double>({2}, gpu(0));
    const Parameter<double> far = ones<double>({2}, gpu(1));
    optim::SGD sgd({w, far}, {.lr = 1});
    optim::GradScaler scaler({.init_scale = 8, .growth_interval = 1});
    scaler.scale(sum(w + far.to(gpu(0))) * 3).backward();
    {
      const WithFaults faults({.failing_call = "block", .nth = nth});
      const auto twice_if_need_be = [](const std::function<void()>& action) {
        try {
          action();
        } catch (const OutOfMemory&) {
          action();
        }
      };
      twice_if_need_be([&] { scaler.step(sgd); });
      twice_if_need_be([&] { scaler.update(); });
      is_struck = sim::faults_struck() > 0;
    }
    CHECK(w.to_vector() == std::vector{-2.0, -2.0});
    CHECK(far.to_vector() == std::vector{-2.0, -2.0});
    CHECK(scaler.get_scale() == 16);
  }
  CHECK(nth > 20);
}

TEST_CASE("the summary counts the buffers of large uploads as scratch") {
  empty_cache();
  const Tensor<float> x = zeros<float>({1 << 18}).to(gpu(0));
  CHECK(memory_summary(gpu(0)).scratch_bytes == 2 * sizeof(float) << 18U);
  empty_cache();
  CHECK(memory_summary(gpu(0)).scratch_bytes == 0);
}

}  // namespace lockstep::test::scaler_on_gpus
