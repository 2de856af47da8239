#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <stdexcept>

#include "parallel/models.hpp"

namespace lockstep::test::failures {

/// A wrapper, its one-device twin and their optimizers.
struct Training {
  explicit Training(int count, Seconds timeout = Seconds(600))
      : net(SmallConvNet{}, {.devices = replicas(count), .timeout = timeout, .bucket_bytes = 300}) {
  }

  /// The weights are still the twin's, and the next step is the twin's too.
  void check_recovery() {
    sgd.zero_grad();
    one.norm.running_mean = net.module().norm.running_mean.detach();
    one.norm.running_var = net.module().norm.running_var.detach();
    one.norm.num_batches_tracked = net.module().norm.num_batches_tracked.detach();
    check_replicas(net, one, 0);
    net.run(classification_loss, x, y).backward();
    sgd.step();
    cross_entropy(one(x), y).backward();
    optim::SGD(one.parameters(), {.lr = 0.1}).step();
    check_replicas(net, one);
  }

  DataParallel<SmallConvNet> net;
  SmallConvNet one = twin_of(net.module());
  optim::SGD sgd{net.parameters(), {.lr = 0.1}};
  Reals x = randn<double>({6, 1, 4, 4}, device());
  Labels y = three_classes(6).to(device());
};

void check_replica_error(const std::function<void()>& action, int rank) {
  try {
    action();
    FAIL("nothing was thrown");
  } catch (const ReplicaError& error) {
    CHECK(error.replica() == rank);
    CHECK(error.device() == device(rank));
    CHECK(std::string(error.what()).find("on purpose") != std::string::npos);
    CHECK_THROWS_AS(std::rethrow_if_nested(error), std::domain_error);
  }
}

TEST_CASE("a replica that throws before a batch norm releases the others at once") {
  Training t(3);
  const auto faulty = [](SmallConvNet& m, const Reals& x) {
    if (batch_offset() == 2) throw std::domain_error("on purpose");
    return m(x);
  };
  check_replica_error([&] { t.net.run(faulty, t.x); }, 1);
  t.check_recovery();
}

TEST_CASE("after a replica throws in backward, step is refused until zero_grad") {
  Training t(3);
  const auto faulty = [](SmallConvNet& m, const Reals& x) {
    const Reals features = m.norm(m.conv(x)).clone();
    const Reals passed = features.detach();
    detail::record("faulty", detail::var(passed), {detail::var(features)}, {},
                   [is_culprit = batch_offset() == 2](detail::BackwardContext& backward) {
                     if (is_culprit) throw std::domain_error("on purpose");
                     backward.set(0, backward.grad());
                   });
    return batch_mean(m.head(flatten(max_pool2d(passed, 2), 1)));
  };
  const Reals loss = t.net.run(faulty, t.x);
  check_replica_error([&] { loss.backward(); }, 1);
  check_error([&] { t.sgd.step(); }, {"backward failed", "zero_grad()"});
  t.check_recovery();
}

TEST_CASE("replicas that reach different collectives are both named") {
  Training t(2);
  const auto refused = [&](const std::function<void(const Reals&)>& second,
                           std::initializer_list<std::string> phrases) {
    const auto branch = [&](SmallConvNet&, const Reals& x) {
      if (batch_offset() == 0) {
        batch_sum(x, {0});
      } else {
        second(x);
      }
    };
    check_error<ReplicaError>([&] { t.net.run(branch, t.x); }, phrases);
  };
  refused([](const Reals&) {}, {"replica 0", "reached batch_sum", "replica 1", "returned"});
  refused([](const Reals& x) { batch_mean(x, {0}); }, {"reached batch_sum", "reached batch_mean"});
  refused([](const Reals& x) { batch_sum(x, {0, 1}); }, {"[1, 4, 4]", "[4, 4]"});
  t.check_recovery();
}

TEST_CASE("a replica that stalls is named at the deadline, and the wrapper works once it is back") {
  for (const bool others_wait : {true, false}) {
    DataParallel net(Scale{}, {.devices = replicas(2), .timeout = std::chrono::milliseconds(500)});
    std::promise<void> release;
    const auto stalling = [others_wait, released = release.get_future().share()](Scale& m,
                                                                                 const Reals& x) {
      if (batch_offset() > 0) released.wait();
      return others_wait ? batch_sum(m(x)) : m(x);
    };
    check_error<ReplicaError>([&] { net.run(stalling, reals({1, 2})); },
                              {"replica 1", "deadline of 0.5 s"});
    check_error<DeviceError>([&] { net(reals({1, 2})); }, {"still running"});
    release.set_value();
    check_values(wrapped(Scale{})(reals({1, 2})), {1, 2});  // Waits, with a longer deadline.
    net.train();
  }
}

/// Returns the mean output of a recomputed module. The second replica calls `fault` in its rerun.
Reals with_fault_in_rerun(DataParallel<SmallConvNet>& net, const Reals& input,
                          const std::function<void()>& fault) {
  const auto loss_of = [fault](SmallConvNet& m, const Reals& x) {
    const auto faulty = [fault, &m, calls = std::make_shared<int>()](const Reals& rows) {
      if (++*calls == 2 && batch_offset() == 2) fault();
      return m(rows);
    };
    return batch_mean(recompute(faulty, x));
  };
  return net.run(loss_of, input);
}

TEST_CASE("a replica that throws in a rerun releases the others, and spoils the gradients") {
  Training t(3);
  const Reals loss = with_fault_in_rerun(t.net, t.x, [] { throw std::domain_error("on purpose"); });
  check_replica_error([&] { loss.backward(); }, 1);
  check_error([&] { t.sgd.step(); }, {"backward failed", "zero_grad()"});
  t.check_recovery();
}

TEST_CASE("a replica that stalls in a rerun is named at the deadline") {
  Training(3).check_recovery();  // A GPU plans its convolutions at leisure.
  Training t(3, Seconds(1));
  std::promise<void> release;
  const auto stall = [released = release.get_future().share()] { released.wait_for(Seconds(60)); };
  const Reals loss = with_fault_in_rerun(t.net, t.x, stall);
  check_error<ReplicaError>([&] { loss.backward(); }, {"replica 1", "deadline of 1 s"});
  release.set_value();
  Training(3).check_recovery();  // Waits, with a longer deadline.
  check_error([&] { t.sgd.step(); }, {"backward failed"});
}

TEST_CASE("a timeout holds on one device too") {
  DataParallel net(Scale{}, {.devices = replicas(1), .timeout = std::chrono::milliseconds(500)});
  std::promise<void> release;
  const auto stalling = [released = release.get_future().share()](Scale& m, const Reals& x) {
    released.wait_for(Seconds(60));
    return m(x);
  };
  check_error<ReplicaError>([&] { net.run(stalling, reals({1, 2})); },
                            {"replica 0", "deadline of 0.5 s"});
  check_error<DeviceError>([&] { net(reals({1, 2})); }, {"still running"});
  release.set_value();
  Training(1, Seconds(300)).check_recovery();  // Waits, with a longer deadline.
  net.train();
}

TEST_CASE("a bad label is named, and changes no weight even if the error comes after the step") {
  for (const bool is_gathered : {false, true}) {
    Training t(2);
    const Labels bad = tensor<std::int64_t>({0, 1, 2, 0, 1, 7}, device());
    check_error(
        [&] {
          (is_gathered ? cross_entropy(t.net(t.x), bad) : t.net.run(classification_loss, t.x, bad))
              .backward();
          t.sgd.step();
          for (const Device place : t.net.devices()) synchronize(place);
        },
        {"label 7", "[0, 3)"});
    t.check_recovery();
  }
}

struct Logarithm {
  LOCKSTEP_MODULE()
  Reals forward(const Reals& x) const { return log(x); }
};
struct Fragile {
  Scale scale;
  Logarithm squash;
  LOCKSTEP_MODULE(scale, squash)
  Reals forward(const Reals& x) const { return squash(scale(x)) * 2; }
};

TEST_CASE("DetectAnomaly names the first operation, its module and the replica") {
  DataParallel net = wrapped(Fragile{});
  const DetectAnomaly detect;
  check_error<ReplicaError>([&] { net.run(mean_output, reals({1, 2, 3, -4})); },
                            {"replica 1", "log:", "'squash' (Logarithm)"});
  const Reals loss = net.run(
      [](Fragile& m, const Reals& x) { return batch_sum(sqrt(m.scale(x)) * 0); }, reals({0, 1}));
  check_error<ReplicaError>([&] { loss.backward(); }, {"replica 0", "sqrt:", "gradient"});
}

TEST_CASE("an optimizer told to skip non-finite steps skips on every replica") {
  DataParallel net = wrapped(Scale{});
  optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9, .skip_nonfinite = true});
  for (const double last : {std::nan(""), HUGE_VAL, 4.0}) {
    sgd.zero_grad();
    net.run(mean_output, reals({1, 2, 3, last})).backward();
    CHECK(sgd.step() == (last == 4));
    for (int rank = 0; rank < 2; ++rank) check_values(net.replica(rank).w, {last == 4 ? 0.75 : 1});
  }
}

}  // namespace lockstep::test::failures
