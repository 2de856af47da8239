#include <optional>

#include "parallel/models.hpp"

namespace lockstep::test::gradients {

Reals one_to_four() { return reals({1, 2, 3, 4}); }

void check_w_grad(const DataParallel<Scale>& net, double expected) {
  for (std::size_t rank = 0; rank < net.devices().size(); ++rank) {
    check_grad(net.replica(rank).w, {expected});
  }
}

TEST_CASE("ten steps on any devices give the weights of the unwrapped module") {
  std::vector<std::vector<Device>> lists{
      replicas(1), replicas(2), replicas(3), replicas(4), {device(0), device(1), device(0)}};
  for (const std::vector<Device>& list : lists) {
    CAPTURE(list.size());
    manual_seed(1);
    DataParallel net(SmallConvNet{}, {.devices = list, .bucket_bytes = 300});
    SmallConvNet one = twin_of(net.module());
    optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    optim::SGD one_sgd(one.parameters(), {.lr = 0.1, .momentum = 0.9});
    const Labels y = three_classes(7).to(device());
    for (int step = 0; step < 10; ++step) {
      const Reals x = randn<double>({7, 1, 4, 4}, device());
      sgd.zero_grad();
      one_sgd.zero_grad();
      (step % 2 == 0 ? net.run(classification_loss, x, y) : cross_entropy(net(x), y)).backward();
      cross_entropy(one(x), y).backward();
      sgd.step();
      one_sgd.step();
    }
    check_replicas(net, one);
  }
}

TEST_CASE("a step changes every replica, whether the optimizer was made before or after wrapping") {
  for (const bool is_early : {true, false}) {
    const Scale model;
    std::optional<optim::SGD> sgd;
    if (is_early) sgd.emplace(model.parameters(), optim::SGDOptions{.lr = 0.1});
    DataParallel net = wrapped(model);
    if (!is_early) sgd.emplace(net.parameters(), optim::SGDOptions{.lr = 0.1});
    mean(net(one_to_four())).backward();
    sgd->step();
    for (int rank = 0; rank < 2; ++rank) check_values(net.replica(rank).w, {0.75});
  }
}

struct TwoOutputs {
  Parameter<double> w = reals({1});
  Parameter<double> v = reals({1});
  LOCKSTEP_MODULE(w, v)
  auto forward(const Reals& x) const { return std::pair(w * x, v * w * x); }
};

TEST_CASE("two forwards and a dropped output need no flag, and leak nothing") {
  DataParallel net = wrapped(TwoOutputs{});
  const auto step = [&] {
    net.zero_grad();
    (mean(net(one_to_four()).first) - mean(net(reals({0, 1, 0, 1})).first)).backward();
    return std::pair(memory_stats(device(0)).allocated_bytes,
                     memory_stats(device(1)).allocated_bytes);
  };
  const auto first = step();
  for (int i = 0; i < 20; ++i) CHECK(step() == first);
  for (int rank = 0; rank < 2; ++rank) {
    check_grad(net.replica(rank).w, {2});
    CHECK_FALSE(net.replica(rank).v.grad().has_value());
  }
}

TEST_CASE("a mean is over the whole batch, however the rows and the ignored targets fall") {
  DataParallel net(Scale{}, {.devices = replicas(2), .shares = {1, 3}});
  net.run(mean_output, reals({4, 0, 0, 0})).backward();
  check_w_grad(net, 1);

  net.zero_grad();
  const Reals logits = reals({5, 5, 0, 0, 0, 1, 7, 7}, {4, 2});
  const Reals loss = net.run(classification_loss, logits, tensor<std::int64_t>({-100, 0, 1, -100}));
  check_values(loss, {(std::log(2) + std::log1p(std::exp(-1))) / 2});
  loss.backward();
  check_w_grad(net, -0.5 / (1 + std::exp(1)));
}

TEST_CASE("gradients accumulate over backward passes") {
  DataParallel net = wrapped(Scale{});
  for (int pass = 0; pass < 2; ++pass) mean(net(one_to_four())).backward();
  check_w_grad(net, 5);
}

TEST_CASE("a term that uses a parameter directly counts once, inside or outside run") {
  DataParallel net = wrapped(Scale{reals({2})});
  const Reals w = net.module().w;
  SUBCASE("inside") {
    net.run([](Scale& m, const Reals& x) { return batch_mean(m(x)) + sum(m.w * m.w); },
            one_to_four())
        .backward();
  }
  SUBCASE("after the call") {
    const Reals loss = net.run(mean_output, one_to_four());
    (loss + sum(w * w)).backward();
  }
  SUBCASE("before the call") {
    const Reals penalty = sum(w * w);
    (net.run(mean_output, one_to_four()) + penalty).backward();
  }
  check_w_grad(net, 6.5);
}

struct Three {
  Parameter<double> a = reals({1});
  Parameter<double> b = reals({1});
  Parameter<double> c = reals({1});
  LOCKSTEP_MODULE(a, b, c)
};

TEST_CASE("replicas may use different parameters of one bucket") {
  DataParallel net = wrapped(Three{});
  const auto branch = [](Three& m, const Reals& x) {
    return batch_sum(x * (batch_offset() == 0 ? m.a : m.b));
  };
  net.run(branch, one_to_four()).backward();
  for (int rank = 0; rank < 2; ++rank) {
    check_grad(net.replica(rank).a, {3});
    check_grad(net.replica(rank).b, {7});
    CHECK_FALSE(net.replica(rank).c.grad().has_value());
  }

  // A later pass that leaves b out must not sum b's gradient again.
  net.run([](Three& m, const Reals& x) { return batch_sum(x * m.a * m.c); }, one_to_four())
      .backward();
  for (int rank = 0; rank < 2; ++rank) {
    check_grad(net.replica(rank).a, {13});
    check_grad(net.replica(rank).b, {7});
    check_grad(net.replica(rank).c, {10});
  }
}

TEST_CASE("buckets and collectives stay in one order when replicas take different branches") {
  DataParallel net(Three{}, {.devices = replicas(2), .bucket_bytes = 1});
  net.run(
         [](Three& m, const Reals& x) {
           const bool is_first = batch_offset() == 0;
           const Reals early = batch_sum(x * (is_first ? m.a : m.b));
           return batch_sum(x * early * (is_first ? m.b : m.c));
         },
         one_to_four())
      .backward();
  // The loss is (3a + 7b)(3b + 7c).
  check_grad(net.replica(1).a, {30});
  check_grad(net.replica(1).b, {100});
  check_grad(net.replica(0).c, {70});
}

TEST_CASE("a gradient penalty is the same inside and outside run") {
  DataParallel net = wrapped(Scale{reals({3})});
  const Reals x = one_to_four().requires_grad(true);
  SUBCASE("inside") {
    const auto penalty = [](Scale& m, const Reals& rows) {
      return batch_mean(pow(grad(sum(m(rows * rows)), rows, {.create_graph = true}), 2));
    };
    net.run(penalty, x).backward();
  }
  SUBCASE("outside") { mean(pow(grad(sum(net(x * x)), x, {.create_graph = true}), 2)).backward(); }
  check_w_grad(net, 180);
}

TEST_CASE("the gradient of a parameter is the whole batch's, and can be differentiated") {
  DataParallel net = wrapped(Scale{reals({3})}, 3);
  const auto loss = [](Scale& m, const Reals& x) { return batch_mean(pow(m(x), 2)); };
  Reals slope;
  SUBCASE("inside") {
    slope = net.run(
        [&](Scale& m, const Reals& x) { return grad(loss(m, x), m.w, {.create_graph = true}); },
        one_to_four());
  }
  SUBCASE("outside") {
    slope = grad(net.run(loss, one_to_four()), net.module().w, {.create_graph = true});
  }
  check_values(slope, {2 * 3 * 7.5});
  CHECK_FALSE(net.module().w.grad().has_value());
  sum(slope).backward();
  check_w_grad(net, 15);
}

TEST_CASE("second derivatives pass through convolution and whole-batch batch norm") {
  const auto penalty = [](SmallConvNet& m, const Reals& x) {
    return batch_mean(pow(grad(sum(tanh(m(x))), x, {.create_graph = true}), 2));
  };
  DataParallel net = wrapped(SmallConvNet{}, 3);
  SmallConvNet one = twin_of(net.module());
  const Reals x = randn<double>({5, 1, 4, 4}, device()).requires_grad(true);
  penalty(one, x).backward();
  SUBCASE("inside") { net.run(penalty, x).backward(); }
  SUBCASE("outside") {
    mean(pow(grad(sum(tanh(net(x))), x, {.create_graph = true}), 2)).backward();
  }
  check_replicas(net, one);
}

TEST_CASE("inside a replica backward is refused, and so is a gradient that leaves the call") {
  DataParallel net = wrapped(Scale{});
  check_error(
      [&] { net.run([](Scale& m, const Reals& x) { batch_sum(m(x)).backward(); }, one_to_four()); },
      {"inside a replica", "grad()"});
  const Reals earlier = net(one_to_four());
  check_error(
      [&] { net.run([](Scale& m, const Reals& x) { return grad(sum(m(x)), m.w); }, earlier); },
      {"before this call"});
}

TEST_CASE("clipping sees the summed gradient") {
  DataParallel net = wrapped(Scale{});
  sum(net(reals({5, -1}))).backward();
  CHECK(clip_grad_norm(net.parameters(), 1).item() == 4);
  for (int rank = 0; rank < 2; ++rank) {
    check_values(*net.replica(rank).w.grad(), {4 / (4 + 1e-6)}, 1e-15);
  }
}

TEST_CASE("batch norm uses the whole batch's statistics") {
  DataParallel net(nn::BatchNorm1d<double>{1}, {.devices = replicas(2), .shares = {1, 3}});
  const double unit = 1 / std::sqrt(3.5 + 1e-5);
  check_values(net(reals({1, 2, 3, 6}, {4, 1})), {-2 * unit, -unit, 0, 3 * unit});
  for (int rank = 0; rank < 2; ++rank) {
    check_values(net.replica(rank).running_mean, {0.3});
    check_values(net.replica(rank).running_var, {0.9 + 0.1 * 14 / 3});
  }
}

TEST_CASE(
    "a weight that changed before backward is named, and running statistics are no such change") {
  DataParallel net = wrapped(Scale{reals({3})});
  optim::SGD sgd(net.parameters(), {.lr = 1});
  const Reals square =
      net.run([](Scale& m, const Reals&) { return sum(m.w * m.w); }, one_to_four());
  mean(net(reals({1, 1}))).backward();
  sgd.step();
  check_values(net.module().w, {2});
  check_error([&] { square.backward(); }, {"'w'", "changed in place"});

  DataParallel deep = wrapped(SmallConvNet{});
  SmallConvNet one = twin_of(deep.module());
  const Reals x = randn<double>({3, 1, 4, 4}, device());
  const auto twice = [&](auto& m) {
    const Reals first = m(x);
    mean(first * m(x * x)).backward();
  };
  twice(deep);
  twice(one);
  check_replicas(deep, one);
}

TEST_CASE("two wrappers on the same devices form one graph") {
  DataParallel first = wrapped(Scale{reals({2})});
  DataParallel second = wrapped(Scale{reals({3})});
  second.run(mean_output, first(one_to_four())).backward();
  check_w_grad(first, 7.5);
  check_w_grad(second, 5);
}

TEST_CASE("a gradient that the user holds outlives the next step") {
  DataParallel net = wrapped(Scale{});
  mean(net(one_to_four())).backward();
  const Reals held = *net.module().w.grad();
  net.zero_grad();
  sum(net(one_to_four())).backward();
  check_values(held, {2.5});
  check_w_grad(net, 10);
}

struct Chain {
  std::vector<nn::Linear<double>> layers;
  Reals forward(Reals x) const {
    for (const nn::Linear<double>& layer : layers) x = layer(x);
    return x;
  }
  LOCKSTEP_MODULE(layers)
};

TEST_CASE("many small parameters fill many buckets") {
  Chain chain;
  for (int i = 0; i < 100; ++i) chain.layers.emplace_back(4, 4);
  DataParallel net(chain, {.devices = replicas(2), .bucket_bytes = 4096});
  sum(net(ones<double>({2, 4}))).backward();
  for (const nn::Linear<double>& layer : chain.layers) {
    CHECK(detail::var(*layer.weight.grad()).array().storage->bytes() < 8000);  // Of 16,000.
  }
}

}  // namespace lockstep::test::gradients
