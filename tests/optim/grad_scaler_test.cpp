#include "io/files.hpp"
#include "optim/own_optimizers.hpp"
#include "parallel/models.hpp"

namespace lockstep::test::grad_scaler {

using optim::GradScaler;

/// It is finite, but not once it is scaled.
constexpr double huge = 1e308;

/// With `Scale`, the gradient of the outputs' sum is 3 + `last`.
Reals rows(double last) { return reals({1, 2, last}).to(device()); }

Scale on_device() { return twin_of(Scale{}); }

TEST_CASE("an overflow on one replica skips the step on all, wherever the loss is scaled") {
  for (const int count : {1, 3, 4}) {
    for (int place = 0; place < 4; ++place) {
      INFO(count, " replicas, place ", place);
      DataParallel net(Scale{}, {.devices = replicas(count), .output_device = device(1)});
      optim::SGD sgd(net.parameters(), {.lr = 0.5});
      GradScaler scaler({.init_scale = 4, .growth_interval = 2});
      const auto loss_of = [&](Scale& m, const Reals& x) {
        const Reals term = sum(m(x));
        if (place == 2) return scaler.scale(batch_sum(term));
        return batch_sum(place == 3 ? scaler.scale(term) : term);
      };
      std::vector<double> seen;
      for (const double last : {1.0, huge, 1.0, 1.0, std::nan(""), 1.0}) {
        sgd.zero_grad();
        const Reals loss = place == 0 ? sum(net(rows(last))) : net.run(loss_of, rows(last));
        (place < 2 ? scaler.scale(loss) : loss).backward();
        scaler.step(sgd);
        scaler.update();
        seen.insert(seen.end(), {net.replica(count - 1).w.item(), scaler.get_scale()});
        CHECK(net.module().w.item() == net.replica(count - 1).w.item());
      }
      CHECK(seen == std::vector<double>{-1, 4, -1, 2, -3, 2, -5, 4, -5, 2, -7, 2});
    }
  }
}

TEST_CASE("a scaled run with overflows ends with the bits of a plain run without those batches") {
  const auto train = [](bool is_lion, bool enabled) {
    manual_seed(1);
    DataParallel net = wrapped(nn::Linear<bfloat16>(1, 2));
    std::unique_ptr<optim::Optimizer> optimizer = std::make_unique<optim::Adam>(net.parameters());
    if (is_lion) optimizer = std::make_unique<Lion>(net.parameters(), 0.01);
    optimizer->set_lr(0.25);
    optim::ExponentialLR schedule(*optimizer, {.gamma = 0.5});
    GradScaler scaler({.growth_interval = 1, .enabled = enabled});
    for (const double last : {1e36, 3.0, 1e36, -9.0, 2.0}) {
      if (enabled || last < 10) {
        optimizer->zero_grad();
        for (const double part : {last, 1.0}) {
          const Tensor<bfloat16> x = cast<bfloat16>(unsqueeze(rows(part), 1));
          const Tensor<float> loss = scaler.scale(sum(net(x)));
          loss.backward();
        }
        scaler.unscale_(*optimizer);
        clip_grad_norm(net.parameters(), 5);
        scaler.step(*optimizer);
        scaler.update();
      }
      schedule.step();
    }
    CHECK(scaler.get_scale() == (enabled ? 131072 : 1));
    return cast<double>(net.replica(1).weight).to_vector();
  };
  CHECK(train(false, true) == train(false, false));
  CHECK(train(true, true) == train(true, false));
}

/// y = b a x
struct Halves {
  nn::Linear<float16> a{1, 1, {.bias = false}};
  nn::Linear<float16> b{1, 1, {.bias = false}};
  LOCKSTEP_MODULE(a, b)

  Tensor<float16> forward(const Tensor<float16>& x) const { return b(a(x)); }
};

TEST_CASE("in float16, the scale saves gradients from underflow, and a real overflow skips") {
  constexpr float tiny = 0x1p-28F;  // The least float16 is 2^-24.
  const Tensor<float> x = tensor<float>({1, 2, 3}, {3, 1});
  for (const int count : {1, 3}) {
    for (const bool recomputes : {false, true}) {
      INFO(count, " replicas, recomputes: ", recomputes);
      Halves model;
      model.a.weight = ones<float16>({1, 1});
      model.b.weight = full<float16>({1, 1}, 2);
      DataParallel net = wrapped(model, count);
      optim::SGD sgd(net.parameters(), {.lr = 1 / (64 * tiny)});
      const auto output = [recomputes](Halves& m, const Tensor<float>& in) {
        return cast<float>(recomputes ? recompute(m, cast<float16>(in)) : m(cast<float16>(in)));
      };
      const auto step = [&](GradScaler& scaler, const Tensor<float>& loss) {
        sgd.zero_grad();
        scaler.scale(loss).backward();
        scaler.step(sgd);
        scaler.update();
        const Halves& last = net.replica(count - 1);
        CHECK(float{last.a.weight.item()} == float{net.module().a.weight.item()});
        return std::vector<double>{last.a.weight.item(), last.b.weight.item(), scaler.get_scale()};
      };
      const auto weighted = [&](float last) {
        const Tensor<float> y = net.run(output, x);
        return sum(y * tensor<float>({tiny, tiny, last}, {3, 1}).to(y.device()));
      };
      GradScaler off({.enabled = false});
      GradScaler scaler;
      CHECK(step(off, weighted(tiny)) == std::vector<double>{1, 2, 1});
      // The last row's gradient is 65536: first at the output, and then between the layers.
      CHECK(step(scaler, weighted(1)) == std::vector<double>{1, 2, 32768});
      CHECK(step(scaler, weighted(1)) == std::vector<double>{1, 2, 16384});
      CHECK(step(scaler, weighted(tiny)) ==
            std::vector<double>{1 - 12.0 / 64, 2 - 6.0 / 64, 16384});
      std::vector<double> fitted;
      for (int i = 0; i < 8; ++i) {
        const Tensor<float> y = net.run(output, x);
        fitted = step(scaler, mse_loss(y, 3 * x.to(y.device())) * tiny);
      }
      CHECK(std::abs(fitted[0] * fitted[1] - 3) < 0.01);
    }
  }
}

TEST_CASE("each optimizer skips by its own gradients, and any overflow lowers the scale once") {
  Scale a = on_device();
  Scale b = clone(a).to(other_device());
  optim::SGD first(a.parameters(), {.lr = 1});
  optim::SGD again(a.parameters(), {.lr = 1});
  optim::SGD second(b.parameters(), {.lr = 1});
  GradScaler scaler({.init_scale = 8});
  for (const Reals& loss : scaler.scale(std::vector{sum(a(rows(1))), sum(b.w * HUGE_VAL)})) {
    loss.backward();
  }
  check_grad(a.w, {32});
  scaler.unscale_(second);
  clip_grad_value(b.parameters(), 1);  // This hides the overflow, which has been noted already.
  for (optim::SGD* each : {&first, &again, &second}) scaler.step(*each);
  scaler.update();
  CHECK(a.w.item() == -7);
  CHECK(b.w.item() == 1);
  CHECK(scaler.get_scale() == 4);

  b.w.grad()->fill_(0);  // No zero_grad comes, and yet the next step is taken.
  scaler.scale(sum(b.w * 2)).backward();
  scaler.step(second);
  CHECK(b.w.item() == -1);
}

TEST_CASE("an optimizer skips if clipping has brought it another's NaN") {
  const Scale a = on_device();
  const Scale b = on_device();
  optim::SGD first(a.parameters(), {.lr = 1});
  optim::SGD second(b.parameters(), {.lr = 1});
  GradScaler scaler({.init_scale = 8});
  scaler.scale(sum(a.w * std::nan("") + b.w)).backward();
  scaler.unscale_(first);
  scaler.unscale_(second);
  clip_grad_norm(ParameterList{a.w, b.w}, 1);
  scaler.step(first);
  scaler.step(second);
  scaler.update();
  CHECK(a.w.item() == 1);
  CHECK(b.w.item() == 1);
  CHECK(scaler.get_scale() == 4);
}

TEST_CASE("the scale can be set, and stays a float whose inverse is finite") {
  Scale model = on_device();
  optim::SGD sgd(model.parameters(), {.lr = 0});
  GradScaler scaler({.growth_interval = 1});
  const auto next_scale = [&](double factor) {
    sgd.zero_grad();
    scaler.scale(sum(model.w * factor)).backward();
    scaler.step(sgd);
    scaler.update();
    return scaler.get_scale();
  };
  CHECK(scaler.scale(ones<bfloat16>({}, device()) * 3).item() == 196608.F);
  scaler.update(0x1p127);
  CHECK(next_scale(1) == 0x1p127);
  scaler.update(0x1p-126);
  CHECK(next_scale(HUGE_VAL) == 0x1p-126);
  Tensor<float> given = full<float>({1}, 0.25, device());
  scaler.update(given);
  given.fill_(9);
  scaler.set_growth_factor(3);
  scaler.set_backoff_factor(0.1);
  CHECK(next_scale(5) == 0.75);
  check_grad(model.w, {5});
  CHECK(next_scale(HUGE_VAL) == 0.075F);
  scaler.set_growth_interval(5);
  CHECK(next_scale(1) == 0.075F);
  CHECK(scaler.get_growth_tracker() == 1);
  CHECK(model.w.item() == 1);
}

TEST_CASE("an overflow keeps batch norm's new statistics, unless skip_nonfinite puts them back") {
  for (const bool skips : {false, true}) {
    DataParallel net = wrapped(nn::BatchNorm1d<double>(1));
    optim::SGD sgd(net.parameters(), {.skip_nonfinite = skips});
    GradScaler scaler;
    scaler.scale(sum(net(unsqueeze(rows(3), 1))) * huge).backward();
    scaler.step(sgd);
    scaler.update();
    CHECK(scaler.get_scale() == 32768);
    check_values(net.replica(1).bias, {0});
    check_values(net.replica(1).running_mean, {skips ? 0 : 0.2});
  }
}

TEST_CASE("a scaler resumes from a checkpoint on other devices") {
  struct Run {
    DataParallel<Scale> net;
    GradScaler scaler;
    optim::Adam adam{net.parameters()};

    std::vector<double> step(double last) {
      adam.zero_grad();
      scaler.scale(sum(net(rows(last)))).backward();
      scaler.step(adam);
      scaler.update();
      return {net.module().w.item(), scaler.get_scale()};
    }
  };
  const ScratchFolder folder;
  Run run{wrapped(Scale{}, 3), GradScaler({8, 1.5, 0.75, 3})};
  for (const double last : {huge, 1.0, 2.0}) run.step(last);
  save_checkpoint(folder / "run", run.net, run.adam, run.scaler);
  Run resumed{DataParallel(Scale{}, {.devices = {other_device()}}), GradScaler()};
  resumed.scaler.scale(sum(resumed.net(rows(1)))).backward();
  resumed.scaler.step(resumed.adam);  // The load ends this iteration.
  load_checkpoint(folder / "run", resumed.net, resumed.adam, resumed.scaler);
  CHECK(resumed.scaler.get_scale() == 6);
  for (const double last : {3.0, huge, 4.0}) CHECK(resumed.step(last) == run.step(last));
  CHECK(resumed.scaler.get_scale() == 6.75);

  GradScaler disabled({.enabled = false});
  load_checkpoint(folder / "run", disabled);
  CHECK(disabled.get_scale() == 1);
  save_checkpoint(folder / "off", disabled);
  check_error<CheckpointError>([&] { load_checkpoint(folder / "off", run.scaler); }, {"disabled"});
  CHECK(run.scaler.get_scale() == 6.75);
}

TEST_CASE("a scaler refuses bad settings, and calls in the wrong order") {
  check_error([] { GradScaler({.init_scale = 0}); }, {"init_scale is 0", "positive"});
  check_error([] { GradScaler({.growth_factor = 1}); }, {"growth_factor is 1"});
  check_error([] { GradScaler({.backoff_factor = 1}); }, {"backoff_factor is 1"});
  check_error([] { GradScaler().set_growth_interval(0); }, {"growth_interval is 0"});

  DataParallel net = wrapped(Scale{});
  optim::SGD sgd(net.parameters(), {.lr = 1});
  optim::LBFGS lbfgs(net.parameters());
  GradScaler scaler;
  const auto backward = [&] { scaler.scale(sum(net(rows(1)))).backward(); };
  const auto step_inside = [&](Scale&) { scaler.step(sgd); };
  check_error([&] { scaler.step(sgd); }, {"GradScaler::step", "scaled no loss"});
  check_error([&] { scaler.update(); }, {"GradScaler::update", "scaled no loss"});
  backward();
  check_error([&] { scaler.update(); }, {"no gradients have been checked"});
  check_error([&] { scaler.update(1e39); }, {"new_scale is 1e+39"});
  check_error<ShapeError>([&] { scaler.update(ones<float>({2})); }, {"one element"});
  check_error([&] { scaler.step(lbfgs); }, {"closure"});
  check_error([&] { net.run(step_inside); }, {"inside a replica"});
  scaler.unscale_(sgd);
  check_error([&] { scaler.unscale_(sgd); }, {"already been called on this SGD"});
  backward();
  check_error([&] { scaler.step(sgd); }, {"'w' since it was unscaled"});
  sgd.zero_grad();
  check_error([&] { scaler.step(sgd); }, {"no parameter of this SGD has a gradient"});
  backward();  // The iteration starts again, so the step must unscale anew.
  scaler.step(sgd);
  check_error([&] { scaler.step(sgd); }, {"step() has already been called"});
  check_error([&] { scaler.unscale_(sgd); }, {"unscale_() before step()"});
  CHECK(net.module().w.item() == -3);
}

}  // namespace lockstep::test::grad_scaler
