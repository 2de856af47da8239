#include "parallel/models.hpp"

namespace lockstep::test::state {

struct Counter {
  Parameter<double> w = reals({1});
  Buffer<double> average = reals({0});
  int calls = 0;
  LOCKSTEP_MODULE(w, average)

  Reals forward(const Reals& x) {
    ++calls;
    average = average * 0.5 + batch_mean(x) * 0.5;
    return w * x;
  }
};

TEST_CASE("what forward writes to a plain member lasts") {
  DataParallel net = wrapped(Counter{});
  for (int call = 0; call < 3; ++call) net(reals({1, 2, 3, 4}));
  CHECK(net.replica(0).calls == 3);
  CHECK(net.replica(1).calls == 3);
  check_error([&] { net.replica(2); }, {"no replica 2", "below 2"});
}

TEST_CASE("a replica without rows sits out, and gets the buffers and the step afterwards") {
  DataParallel net = wrapped(Counter{}, 4);
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  mean(net(reals({1, 3}))).backward();
  sgd.step();
  CHECK(net.replica(3).calls == 0);
  check_values(net.replica(3).average, {1});
  check_values(net.replica(3).w, {0.8});

  DataParallel deep = wrapped(SmallConvNet{}, 4);
  SmallConvNet one = twin_of(deep.module());
  const Reals x = randn<double>({2, 1, 4, 4}, device());
  deep(x);
  one(x);
  check_replicas(deep, one);
}

TEST_CASE("a buffer refuses a value that differs between shards") {
  for (const int count : {1, 2}) {
    DataParallel net = wrapped(Counter{}, count);
    check_error(
        [&] { net.run([](Counter& m, const Reals& x) { m.average.add_(sum(x)); }, reals({1, 2})); },
        {"'average'", "batch_mean"});
    check_error(
        [&] {
          net.run([](Counter& m, const Reals& x) { m.average = mean(x, 0, true); }, reals({1, 2}));
        },
        {"'average'", "batch_mean"});
  }
}

TEST_CASE("forward can neither make a parameter nor lose a gradient by assigning to one") {
  DataParallel net = wrapped(Scale{});
  check_error([&] { net.run([](Scale&) { const nn::Linear<double> lazy(1, 1); }); },
              {"inside a replica", "update()"});
  check_error([&] { net.run([](Scale& m) { m.w = m.w * 2; }); }, {"'w'", "would be lost"});
  net.run([](Scale& m) { m.w = m.w.detach() * 2; });
  check_values(net.replica(1).w, {2});
}

// Each assignment gives the replica's copy new memory, which ThreadSanitizer watches.
TEST_CASE("replicas assign to their copies of a parameter at the same time") {
  DataParallel net = wrapped(Scale{}, 3);
  net.run([](Scale& m) {
    for (int i = 0; i < 20; ++i) m.w = m.w.detach() * 2;
  });
  for (int rank = 0; rank < 3; ++rank) check_values(net.replica(rank).w, {1 << 20});
}

TEST_CASE("a write outside the replicas reaches every copy") {
  DataParallel net = wrapped(Scale{reals({1, 2, 3})}, 3);
  Parameter<double> w = net.replica(1).w;
  const auto check_all = [&](const std::vector<double>& expected) {
    for (int rank = 0; rank < 3; ++rank) check_values(net.replica(rank).w, expected);
  };
  check_error([&] { w.fill_(0); }, {"NoGrad"});
  {
    const NoGrad no_grad;
    w.mul_(2);
    check_all({2, 4, 6});
    narrow(w, 0, 1, 1).fill_(9);
    check_all({2, 9, 6});
  }
  w.detach().add_(1);
  check_all({3, 10, 7});
  w = reals({5, 6, 7});
  check_all({5, 6, 7});
  check_error<ShapeError>([&] { w = reals({1}); }, {"'w'", "update()"});

  sum(net(ones<double>({3, 3}))).backward();
  w.grad()->mul_(2);
  for (int rank = 0; rank < 3; ++rank) check_grad(net.replica(rank).w, {6, 6, 6});
}

TEST_CASE("a write through a raw pointer reaches every copy before its next use") {
  DataParallel net(Scale{}, {.devices = {"cpu:0", "cpu:1"}});
  double* w = net.module().w.data();
  for (const double value : {2, 3}) {
    *w = value;
    check_values(net(reals({1, 1})), {value, value});
  }
}

struct Tied {
  nn::Linear<double> first{2, 2};
  nn::Linear<double> second{2, 2};
  nn::Linear<double> frozen{2, 2};
  LOCKSTEP_MODULE(first, second, frozen)
  Reals forward(const Reals& x) { return second(tanh(frozen(first(x)))); }
};

TEST_CASE("tied and frozen parameters train as on one device, and can be thawed") {
  Tied model;
  model.second.weight = model.first.weight;
  model.frozen.weight.requires_grad(false);
  Tied one = twin_of(model);
  DataParallel net = wrapped(model, 3);
  CHECK(net.parameters().size() == 5);
  optim::AdamW adam(net.parameters(), {.lr = 0.1});
  optim::AdamW one_adam(one.parameters(), {.lr = 0.1});
  const Reals x = randn<double>({5, 2}, device());
  for (const bool is_thawed : {false, false, true}) {
    net.module().frozen.weight.requires_grad(is_thawed);
    one.frozen.weight.requires_grad(is_thawed);
    adam.zero_grad();
    one_adam.zero_grad();
    net.run(mean_output, x).backward();
    mean(one(x)).backward();
    adam.step();
    one_adam.step();
    CHECK(net.replica(2).frozen.weight.grad().has_value() == is_thawed);
    check_replicas(net, one);
  }
  check_same(net.replica(2).second.weight, net.replica(2).first.weight, 0);
}

TEST_CASE("update changes every replica once, and can replace a layer") {
  DataParallel net = wrapped(Counter{}, 3);
  net.update([](Counter& m) {
    const NoGrad no_grad;
    m.calls = 7;
    m.w.mul_(2);
  });
  CHECK(net.replica(2).calls == 7);
  check_values(net.replica(2).w, {2});

  DataParallel deep = wrapped(SmallConvNet{}, 3);
  deep.update([](SmallConvNet& m) { m.head = nn::Linear<double>(8, 5); });
  SmallConvNet one = twin_of(deep.module());
  const Reals x = randn<double>({4, 1, 4, 4}, device());
  CHECK(one.head.weight.shape() == Shape{5, 8});
  mean(pow(deep(x), 2)).backward();
  mean(pow(one(x), 2)).backward();
  check_replicas(deep, one);
}

TEST_CASE("gradients and an optimizer's state survive wrapping and unwrapping") {
  Scale model;
  optim::SGD sgd(model.parameters(), {.lr = 1, .momentum = 0.5});
  sum(model(reals({1}))).backward();
  sgd.step();  // Velocity 1, weight 0.
  DataParallel net = wrapped(model);
  sum(net(reals({1, 1}))).backward();
  sgd.step();  // Gradient 3, velocity 3.5.
  check_values(net.replica(1).w, {-3.5});
  const Reals pending = sum(net(reals({1, 1})));
  const Scale back = net.unwrap();
  sgd.step();  // Velocity 4.75.
  check_values(back.w, {-8.25});
  check_error([&] { net(reals({1})); }, {"unwrapped"});
  check_error([&] { pending.backward(); }, {"keep the wrapper"});
}

TEST_CASE("train and eval reach every replica") {
  DataParallel net = wrapped(SmallConvNet{});
  net.eval();
  CHECK_FALSE(net.replica(1).norm.is_training());
  const Reals x = randn<double>({3, 1, 4, 4}, device());
  check_same(net(x), twin_of(net.module())(x));
  check_values(net.replica(1).norm.running_mean, {0, 0});
  CHECK(net.train().replica(1).norm.is_training());
}

TEST_CASE("dropout and row-wise draws are those of one device") {
  const auto draws = [](Stateless&, const Reals& x) {
    const Reals masked = dropout(x, 0.5);
    const Reals common = randn_like(whole(ones<double>({3})));
    const Reals across = transpose(randn_like(transpose(x, 0, 1)), 0, 1);
    return std::tuple(masked, common, across, rand_rows(x, {2}), randn_like(along(0, x)));
  };
  for (const std::int64_t rows : {2, 5}) {
    const Reals x = ones<double>({rows, 1024}, device());
    Stateless bare;
    manual_seed(3);
    const auto expected = draws(bare, x);
    const Reals next = rand<double>({2});
    const std::vector<double> mask = std::get<0>(expected).to_vector();
    CHECK_FALSE(std::equal(mask.begin(), mask.begin() + 1024, mask.begin() + 1024));
    for (const int count : {1, 2, 3}) {
      manual_seed(3);
      const auto actual = wrapped(bare, count).run(draws, x);
      check_same(std::get<0>(actual), std::get<0>(expected), 0);
      check_same(std::get<1>(actual), std::get<1>(expected));
      check_same(std::get<2>(actual), std::get<2>(expected), 0);
      check_same(std::get<3>(actual), std::get<3>(expected), 0);
      check_same(std::get<4>(actual), std::get<4>(expected), 0);
      check_same(rand<double>({2}), next, 0);
    }
  }
}

TEST_CASE("other draws differ between replicas") {
  const std::vector<double> drawn =
      wrapped(Stateless{})
          .run([](Stateless&, const Reals&) { return rand<double>({1}).to_vector(); },
               reals({1, 2}));
  CHECK(drawn[0] != drawn[1]);
}

TEST_CASE("a run repeats bit for bit, and the replicas hold the same bits") {
  const auto train = [] {
    manual_seed(5);
    DataParallel net = wrapped(SmallConvNet{}, 4);
    optim::Adam adam(net.parameters());
    for (int step = 0; step < 3; ++step) {
      adam.zero_grad();
      net.run([](SmallConvNet& m, const Reals& x) { return batch_mean(m(dropout(x, 0.2))); },
              randn<double>({9, 1, 4, 4}))
          .backward();
      adam.step();
    }
    check_replicas(net, net.module(), 0);
    return net.module().conv.weight.to_vector();
  };
  CHECK(train() == train());
}

TEST_CASE("a write to an argument reaches the caller's tensor, wherever the shards were") {
  for (const int count : {1, 2, 3}) {
    for (const Device place : {device(0), device(1), Device("cpu:9")}) {
      INFO(count, " replicas, arguments on ", place);
      DataParallel net = wrapped(Scale{}, count);
      const Reals x = tensor<double>({2, 4, 6, 8}, 4, place);
      const Reals calls = zeros<double>({1}, place);
      const auto halving = [](Scale& m, Reals rows, Reals counter) {
        rows /= 2;
        counter += 1;
        return batch_sum(m(rows));
      };
      net.run(halving, x, whole(calls)).backward();
      CHECK(x.to_vector() == std::vector<double>{1, 2, 3, 4});
      CHECK(calls.item() == 1);
      CHECK(net.parameters().front().grad()->item() == 10);
    }
  }
}

TEST_CASE("a write to arguments that overlap is refused, and one to other columns is not") {
  const auto halving = [](Stateless&, Reals a, const Reals& b) { return (a /= 2) - b; };
  for (const int count : {1, 2}) {
    DataParallel net = wrapped(Stateless{}, count);
    const Reals x = reals({2, 4, 6, 8, 10, 12}, {2, 3}).to(device());
    check_values(net.run(halving, narrow(x, 1, 2, 1), narrow(x, 1, 0, 2)), {1, -1, -2, -4});
    check_values(x, {2, 4, 3, 8, 10, 6});
    check_error([&] { net.run(halving, x, x); }, {"shares memory with another", "clone()"});
    check_error([&] { net.run(halving, narrow(x, 1, 0, 2), narrow(x, 1, 1, 2)); },
                {"shares memory with another"});
  }
}

}  // namespace lockstep::test::state
