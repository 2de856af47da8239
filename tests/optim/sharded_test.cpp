#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "optim/own_optimizers.hpp"
#include "optim/sharded_programs.hpp"
#include "optim/sharded_scaler.hpp"
#include "parallel/models.hpp"

namespace lockstep::test::sharded {

using sharded_programs::Model;

TEST_CASE("random training loops give one device's values with sharded optimizers") {
  const ScratchFolder folder;
  const char* wanted = std::getenv("LOCKSTEP_TEST_PROGRAMS");
  for (int number = 0; number < (wanted != nullptr ? std::stoi(wanted) : 12); ++number) {
    INFO("program ", number);
    DataParallelOptions options{.devices = replicas(2 + number % 7)};
    if (number % 3 == 0) options.devices.back() = options.devices.front();
    for (std::size_t i = 0; number % 2 == 1 && i < options.devices.size(); ++i) {
      options.shares.push_back(static_cast<double>(i % 3));
    }
    sharded_programs::Program(number, options, folder / "run").run(24);
  }
}

const auto loss_of = [](auto& net) {
  return net(sin(reshape(arange<double>(30), {5, 6})).to(device()), true);
};

template <class Optimizer, class Options>
void check_optimizer(Options options) {
  Model one = twin_of(Model{});
  DataParallel net = wrapped(clone(one), 3);
  Optimizer plain(one.parameters(), options);
  options.sharded = true;
  Optimizer sharded(net.parameters(), options);
  for (int step = 0; step < 2; ++step) {
    loss_of(net).backward();
    loss_of(one).backward();
    sharded.step();
    plain.step();
  }
  check_replicas(net, one);
  CHECK(detail::core_of(sharded)->is_sharded);
}

TEST_CASE("every elementwise optimizer can be sharded") {
  check_optimizer<optim::Adam>(optim::AdamOptions{});
  check_optimizer<optim::RMSprop>(optim::RMSpropOptions{.momentum = 0.5, .centered = true});
  check_optimizer<optim::Adagrad>(
      optim::AdagradOptions{.lr_decay = 0.1, .initial_accumulator_value = 1});
  check_optimizer<optim::Adadelta>(optim::AdadeltaOptions{});
}

TEST_CASE("an own optimizer is sharded if it is elementwise, and a failure leaves replicas equal") {
  Model one = twin_of(Model{});
  DataParallel net = wrapped(clone(one), 3);
  bool fails = false;
  bool draws = false;
  const auto update = [&](optim::ParameterUpdate<double>& p) {
    if (draws) p.weight += randn_like(p.weight);
    p.state("sum") += p.grad;
    p.weight -=
        p[fails && p.grad.device() == device(1) ? "absent" : "lr"] * p.state("sum") / p.step;
  };
  optim::CustomOptimizerOptions options{.state = {"sum"}, .sharded = true};
  const auto made = [&](const ParameterList& parameters) {
    return optim::CustomOptimizer("Mean", parameters, {{"lr", 0.1}}, update, options);
  };
  check_error([&] { made(net.parameters()); }, {"Mean", "whole tensors", ".is_elementwise"});
  options.is_elementwise = true;
  optim::CustomOptimizer together = made(net.parameters());
  optim::CustomOptimizer alone = made(one.parameters());
  for (int step = 0; step < 2; ++step) {
    loss_of(net).backward();
    loss_of(one).backward();
    together.step();
    alone.step();
  }
  check_replicas(net, one);
  draws = true;
  check_error([&] { together.step(); }, {"random numbers", "leave out .sharded"});
  loss_of(net);
  check_replicas(net, one);
  draws = false;
  fails = true;
  check_error([&] { together.step(); }, {"'absent'"});
  loss_of(net);
  check_replicas(net, net.module(), 0);
}

TEST_CASE("a sharded gradient is whole in a view, behind a pointer, for LBFGS and after unwrap") {
  Model one = twin_of(Model{});
  DataParallel net = wrapped(clone(one), 3);
  optim::SGD sgd(net.parameters(), {.momentum = 0.9, .sharded = true});
  optim::SGD plain(one.parameters(), {.momentum = 0.9});
  const auto backward = [&](auto& model) {
    loss_of(model).backward();
    loss_of(one).backward();
  };
  backward(net);
  check_error([&] { net.run([](Model& m) { m.gain.grad(); }); }, {"grad", "outside run()"});
  sgd.step();
  plain.step();
  {
    // Every slot has a gradient from here on, so accumulation writes in place.
    net.module().unused.requires_grad(false);
    one.unused.requires_grad(false);
    backward(net);
    const Reals view = *net.module().filter.grad();
    backward(net);
    check_same(view, *one.filter.grad());
  }
  static_cast<void>(net.module().gain.grad()->data());
  backward(net);
  sgd.step();
  plain.step();
  check_replicas(net, one);

  DataParallel other = wrapped(net.unwrap(), 2);
  optim::LBFGS(other.parameters(), {.max_iter = 2}).step([&] {
    other.zero_grad();
    Reals loss = loss_of(other);
    loss.backward();
    return loss;
  });
  optim::LBFGS(one.parameters(), {.max_iter = 2}).step([&] {
    one.zero_grad();
    Reals loss = loss_of(one);
    loss.backward();
    return loss;
  });
  backward(other);
  const Model bare = other.unwrap();
  sgd.step();
  plain.step();
  check_same(bare.in.weight, one.in.weight);
}

TEST_CASE("an overflow in one device's shard skips a scaled step on all") {
  const ScratchFolder folder;
  sharded_scaler::check_steps({.devices = replicas(3)}, replicas(2), folder / "run");
  sharded_scaler::check_steps({.devices = {device(), device()}}, replicas(8), folder / "run");
}

TEST_CASE("a sharded optimizer takes a second wrapper's parameters in a later group") {
  Model first = twin_of(Model{});
  Model second = twin_of(Model{});
  DataParallel first_net = wrapped(clone(first), 3);
  DataParallel second_net(clone(second), {.devices = {device(), device(3)}});
  const auto train = [](auto& a, auto& b, bool sharded) {
    optim::AdamW adamw(a.parameters(), {.lr = 0.05, .eps = 1e-3, .sharded = sharded});
    for (int step = 0; step < 3; ++step) {
      (loss_of(a) * loss_of(b)).backward();
      if (step == 1) adamw.add_group(b.parameters(), {.lr = 0.02});
      clip_grad_norm(ParameterList{a.parameters().front(), b.parameters().front()}, 0.1);
      adamw.step();
    }
  };
  train(first_net, second_net, true);
  train(first, second, false);
  check_replicas(first_net, first, 1e-8);
  check_replicas(second_net, second, 1e-8);
}

/// Takes two steps from the file `from`, if one is named, and saves to `to`. Every replica gets the
/// whole gradient or zeros, so the sums have the same bits on any number of devices.
template <class T>
void resume(int count, bool sharded, const std::string& from, const std::string& to) {
  manual_seed(1);
  nn::Conv2d<T> layer(3, 5, 3);
  optim::AdamW adamw(layer.parameters(), {.lr = 0.01, .sharded = sharded});
  const bool loads_early = count == 2;
  if (loads_early) load_checkpoint(from, layer, adamw);
  DataParallel net = wrapped(layer, count);
  if (!from.empty() && !loads_early) load_checkpoint(from, net, adamw);
  for (int step = 0; step < 2; ++step) {
    adamw.zero_grad();
    sum(square(net(randn<T>({1, 3, 3, 3})))).backward();
    adamw.step();
    select(net.module().weight.detach(), 0, 0).mul_(0.5);
  }
  save_checkpoint(to, net, adamw);
}

TEST_CASE_TEMPLATE("a checkpoint does not depend on the sharding", T, double, bfloat16) {
  const ScratchFolder folder;
  std::string from;
  const int counts[] = {8, 3, 1, 2, 8};
  for (const int count : counts) {
    CAPTURE(count);
    resume<T>(count, true, from, folder / "sharded");
    resume<T>(count, false, from, folder / "plain");
    CHECK(contents_of(folder / "sharded") == contents_of(folder / "plain"));
    from = folder / std::to_string(count);
    std::filesystem::rename(folder / "sharded", from);
  }
}

TEST_CASE("a weight that is used twice takes one array beside its slot") {
  DataParallel net = wrapped(nn::Linear<double>(128, 128, {.bias = false}), 2);
  const auto backward = [&] {
    net.zero_grad();
    net.run([](auto& m, const Reals& x) { return batch_sum(m(x) + m(2 * x)); },
            ones<double>({2, 128}))
        .backward();
  };
  backward();
  const std::size_t before = memory_stats(device()).allocated_bytes;
  reset_peak_memory_stats(device());
  backward();
  const std::size_t arrays = device(0) == device(1) ? 2 : 1;
  CHECK(memory_stats(device()).peak_allocated_bytes - before < (arrays * 128 + 32) * 128 * 8);
  check_same(*net.module().weight.grad(), full<double>({128, 128}, 6));
}

TEST_CASE("sharded AdamW holds 2 + 2/N times the weights, also while it saves and loads") {
  const ScratchFolder folder;
  const auto count = static_cast<int>(std::min<std::size_t>(device_pool().size(), 4));
  if (count == 1 || device(0) == device(1)) return;
  std::vector<std::size_t> before(count);
  // The first round takes the workspaces that a GPU keeps.
  for (const bool loads : {false, true}) {
    for (int rank = 0; rank < count; ++rank) {
      before[rank] = memory_stats(device(rank)).allocated_bytes;
      reset_peak_memory_stats(device(rank));
    }
    DataParallel net = wrapped(nn::Linear<float>(255, 256), count);
    optim::AdamW adamw(net.parameters(), {.sharded = true});
    if (loads) load_checkpoint(folder / "run", net, adamw);
    net.run([](auto& m, const auto& x) { return batch_sum(m(x)); }, ones<float>({count, 255}))
        .backward();
    clip_grad_norm(net.parameters(), 1);
    adamw.step();
    CHECK(net.module().bias.grad().has_value());
    save_checkpoint(folder / "run", net, adamw);
    for (int rank = 0; loads && rank < count; ++rank) {
      const auto peak =
          static_cast<double>(memory_stats(device(rank)).peak_allocated_bytes - before[rank]);
      CHECK(peak <= (2 + 2.0 / count) * 1.05 * 256 * 256 * 4);
    }
  }
}

}  // namespace lockstep::test::sharded
