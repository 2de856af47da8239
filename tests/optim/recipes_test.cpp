#include <atomic>
#include <cmath>
#include <limits>

#include "io/files.hpp"
#include "optim/own_optimizers.hpp"
#include "parallel/models.hpp"

namespace lockstep::test::recipes {

using Layer = nn::Linear<double>;
using Update = optim::ParameterUpdate<double>;

/// A layer on three devices, and its twin on one.
struct Twins {
  Reals loss(bool is_wrapped) {
    const Reals value =
        is_wrapped ? net.run(classification_loss, x, y) : classification_loss(bare, x, y);
    is_wrapped ? net.zero_grad() : bare.zero_grad();
    value.backward();
    return value;
  }
  void step(optim::Optimizer& wrapped_optimizer, optim::Optimizer& bare_optimizer, int seed = 1) {
    for (const bool is_wrapped : {true, false}) {
      loss(is_wrapped);
      manual_seed(seed);
      (is_wrapped ? wrapped_optimizer : bare_optimizer).step();
    }
    check_replicas(net, bare);
  }

  Layer bare = Layer(2, 3).to(device());
  DataParallel<Layer> net = wrapped(clone(bare), 3);
  Reals x = sin(reshape(arange<double>(14), {7, 2})).to(device());
  Labels y = three_classes(7).to(device());
  ScratchFolder folder;
};

TEST_CASE("Lion takes its steps with groups, a schedule, master weights and a skipped step") {
  const Parameter<double> w = reals({1, 2}).to(device());
  const Parameter<bfloat16> small = ones<bfloat16>(1, device());
  Lion lion({w}, 0.5, true);
  lion.add_group({small}, {{"lr", 0x1p-10}, {"weight_decay", 0}});
  optim::ExponentialLR halving(lion, {.gamma = 0.5});
  for (const double gradient : {1.0, std::numeric_limits<double>::infinity(), -0.05}) {
    lion.zero_grad();
    (sum(w * gradient) + sum(cast<double>(small))).backward();
    CHECK(lion.step() == std::isfinite(gradient));
    if (std::isfinite(gradient)) halving.step();
  }
  // The mean of 0.01 outweighs the last gradient.
  check_values(w, {(0.95 - 0.5) * 0.975 - 0.25, (1.9 - 0.5) * 0.975 - 0.25});
  const ScratchFolder folder;
  save_checkpoint(folder / "run", named("w", w), named("s", small), lion);
  CHECK(read_safetensors(folder / "run").get<float>("optimizer.s.value.master").item() ==
        1 - 0x3p-11);
  check_error([&] { lion.add_group({w}, {{"beta", 0}}); }, {"Lion", "'beta'"});
}

TEST_CASE_FIXTURE(Twins, "Muon on three devices is Muon on one, also after a checkpoint") {
  optim::CustomOptimizer first = muon(net.parameters(), 0.1);
  optim::CustomOptimizer alone = muon(bare.parameters(), 0.1);
  const Reals before = bare.bias.clone().detach();
  step(first, alone);
  // A column has one singular value, which is 1 at first. Its aspect is 3.
  double value = 1;
  for (int i = 0; i < 5; ++i)
    value *= 3.4445 - 4.775 * std::pow(value, 2) + 2.0315 * std::pow(value, 4);
  const Reals gradient = *bare.bias.grad();
  check_same(bare.bias,
             before - 0.1 * std::sqrt(3) * value * gradient / sqrt(sum(square(gradient))));
  save_checkpoint(folder / "run", net, first);
  optim::CustomOptimizer second = muon(net.parameters(), 7);
  load_checkpoint(folder / "run", net, second);
  step(second, alone);
}

TEST_CASE_FIXTURE(Twins, "an own optimizer's replicas draw alike, and agree after one throws") {
  std::atomic<int> calls_left = 99;
  const auto update = [&](Update& p) {
    if (p.weight.dim() == 1 && --calls_left == 0) p.state("absent");
    const Reals last = p.state("last");
    p.state("last") = p.weight;
    p.weight = last + p.step * p.grad + randn<double>(p.weight.shape(), p.weight.device());
  };
  optim::CustomOptimizer noisy("Noisy", net.parameters(), {{"lr", 1}}, update, {.state = {"last"}});
  optim::CustomOptimizer alone("Noisy", bare.parameters(), {{"lr", 1}}, update,
                               {.state = {"last"}});
  const Reals first = bare.weight.clone().detach();
  step(noisy, alone, 1);
  step(noisy, alone, 2);
  const Reals later = randn<double>({3, 2}, device());
  manual_seed(2);
  const Reals noise = randn<double>({3, 2}, device());
  check_same(bare.weight, first + 2 * *bare.weight.grad() + noise);
  CHECK(later.to_vector() != noise.to_vector());

  calls_left = 2;
  check_error([&] { noisy.step(); }, {"Noisy", "no state 'absent'"});
  loss(true);
  noisy.step();
  for (const std::size_t rank : {1, 2}) {
    check_same(net.replica(rank).weight, net.module().weight, 0);
    check_same(net.replica(rank).bias, net.module().bias, 0);
  }
}

TEST_CASE_FIXTURE(Twins, "a bad label stops an own optimizer and LBFGS") {
  Lion lion(net.parameters(), 0.5);
  optim::LBFGS lbfgs(net.parameters());
  int calls = 0;
  const auto closure = [&] {
    if (++calls == 3) y = y + 5;
    return loss(true);
  };
  check_error([&] { lbfgs.step(closure); }, {"out of range"});
  // On a GPU the error comes only when the host waits, which is after the step was queued.
  check_error([&] { loss(true), lion.step(), synchronize(device()); }, {"out of range"});
  for (const Device place : net.devices()) {
    try {
      synchronize(place);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): each GPU reports its own label.
    }
  }
  for (const std::size_t rank : {0, 2}) check_same(net.replica(rank).weight, bare.weight, 0);
}

TEST_CASE("LBFGS finds the minimum of Rosenbrock's function, past a loss that is not finite") {
  const Parameter<double> a = reals({-1.2}).to(device());
  const Parameter<double> b = reals({1}).to(device());
  optim::LBFGS lbfgs({a, b},
                     {.lr = 50, .max_iter = 1, .max_eval = 20, .line_search_fn = "strong_wolfe"});
  const auto closure = [&] {
    lbfgs.zero_grad();
    const Reals loss = sum(square(1 - a) + 100 * square(b - a * a) + 0 * sqrt(9 - a));
    loss.backward();
    return loss.item();
  };
  CHECK(lbfgs.step(closure) == doctest::Approx(24.2));
  lbfgs.set_lr(1);
  for (int i = 0; i < 40; ++i) lbfgs.step(closure);
  check_values(cat({a, b}), {1, 1}, 1e-4);
  check_error([&] { static_cast<optim::Optimizer&>(lbfgs).step(); }, {"closure"});
  check_error([&] { optim::LBFGS({a}, {.line_search_fn = "armijo"}); }, {"'armijo'"});
}

TEST_CASE_FIXTURE(Twins, "LBFGS on three devices is LBFGS on one, also after a checkpoint") {
  const optim::LBFGSOptions options{.max_iter = 2, .history_size = 2};
  optim::LBFGS alone(bare.parameters(), options);
  for (int i = 0; i < 3; ++i) {
    const Layer& layer = net.module();
    optim::LBFGS lbfgs(i == 1 ? ParameterList{layer.bias, layer.weight} : net.parameters(),
                       options);
    if (i > 0) load_checkpoint(folder / "run", net, lbfgs);
    check_same(lbfgs.step([&] { return loss(true); }), alone.step([&] { return loss(false); }));
    check_replicas(net, bare);
    save_checkpoint(folder / "run", net, lbfgs);
  }
}

TEST_CASE_FIXTURE(Twins, "an average follows a wrapped model, and is evaluated on other devices") {
  optim::AveragedModel ema(net, {.decay = 0.75});
  optim::AveragedModel swa(net);
  DataParallel averaged = wrapped(ema.module(), 2);
  const NoGrad no_grad;
  for (const double value : {8, 0, 10}) {
    for (const Reals& w : net.parameters()) w.fill_(value);
    ema.update_parameters(net);
    swa.update_parameters(net);
  }
  const Reals rows = expand(sum(x, 1, true) + 1, {7, 3});
  check_same(averaged(x), 7 * rows);
  check_same(swa(x), 6 * rows);
  CHECK_FALSE(ema.module().weight.requires_grad());
  check_error([&] { ema.update_parameters(Layer(2, 4)); }, {"'weight'", "[4, 2]", "[3, 2]"});
  check_error([&] { ema.update_parameters(net, 1.5); }, {"decay is 1.5"});
}

TEST_CASE("an average of bfloat16 weights moves by less than they can, across a checkpoint") {
  const ScratchFolder folder;
  nn::Linear<bfloat16> layer(1, 1);
  layer.to(device());
  const NoGrad no_grad;
  for (int i = 0; i < 4; ++i) {
    optim::AveragedModel ema(layer, {.decay = 1 - 0x1p-9});
    if (i > 0) load_checkpoint(folder / "run", ema);
    layer.weight.fill_(i == 0 ? 1 : 2);
    ema.update_parameters(layer);
    CHECK(ema.n_averaged() == i + 1);
    CHECK(static_cast<float>(ema.module().weight.item()) == (i < 3 ? 1 : 1 + 0x1p-7));
    save_checkpoint(folder / "run", layer, ema);
  }
}

TEST_CASE_FIXTURE(Twins, "a hook reads an inner output in each replica, with its gradient") {
  using Net = nn::Sequential<double>;
  DataParallel whole_net = wrapped(Net(clone(bare), nn::ReLU{}), 3);
  const auto inner = [](Net& m, const Reals& rows) {
    Reals before, after;
    const nn::ForwardHook first(m.at<Layer>(0), [&](const Reals& out) { before = out; });
    m(rows);
    const nn::ForwardHook second(m.at<nn::ReLU>(1), [&](const Reals& out) { after = out; });
    m(rows);
    return before + 3 * after;
  };
  const Reals got = whole_net.run(inner, x);
  const Reals expected = bare(x) + 3 * relu(bare(x));
  check_same(got, expected);
  (sum(got) + sum(expected)).backward();
  check_same(*whole_net.parameters()[0].grad(), *bare.weight.grad());

  nn::ForwardHook outside(net.module(), [](const Reals&) {});
  check_error([&] { net(x); }, {"Linear", "inside run()"});
  outside.remove();
  check_same(net(x), bare(x));
  const nn::ForwardHook wrong(bare, [](const int&) {});
  check_error([&] { bare(x); }, {"int", "returns a tensor"});
}

}  // namespace lockstep::test::recipes
