#include <thread>

#include "parallel/models.hpp"

namespace lockstep::test::placement {

TEST_CASE("a module is placed on the listed devices from wherever it was") {
  const Device elsewhere("cpu:9");
  const std::size_t before = memory_stats(elsewhere).allocated_bytes;
  SmallConvNet model;
  const SmallConvNet expected = twin_of(model);
  model.to(elsewhere);
  const DataParallel net(model, {.devices = {device(1), device(0)}});
  check_replicas(net, expected, 0);
  CHECK(model.head.weight.device() == device(1));
  CHECK(memory_stats(elsewhere).allocated_bytes == before);
}

TEST_CASE("the input may be on any device, and results go to the output device") {
  DataParallel net(Scale{reals({2})}, {.devices = replicas(2), .output_device = "cpu:8"});
  for (const Device from : {Device(), Device("cpu:9"), device(0), device(1), device(2)}) {
    const Reals x = reals({1, 2, 3}).to(from).requires_grad(true);
    const Reals y = net(x);
    CHECK(y.device() == Device("cpu:8"));
    check_values(y, {2, 4, 6});
    sum(y).backward();
    CHECK(x.grad()->device() == from);
    check_grad(x, {2, 2, 2});
  }
}

TEST_CASE("an operation across devices names itself, both arguments and both devices") {
  nn::Conv2d<double> conv{1, 1, 1};
  conv.to(other_device());
  check_error<DeviceError>(
      [&] { conv(ones<double>({1, 1, 2, 2}, device())); },
      {"conv2d", "input is on " + device().str(), "weight is on " + other_device().str()});
}

struct PlainMember {
  Reals offset = ones<double>({1}, other_device());
  LOCKSTEP_MODULE()
  Reals forward(const Reals& x) const { return x + offset; }
};

TEST_CASE("a plain tensor member on another device gets the advice to make it a Buffer") {
  DataParallel net = wrapped(PlainMember{}, 1);
  const auto call = [&] { net(reals({1, 2})); };
  check_error<DeviceError>(call, {"replica 0", other_device().str(), "Buffer"});
  CHECK_THROWS_AS(call(), ReplicaError);
}

TEST_CASE("two models that train from two threads each match their run alone") {
  const auto train = [](std::uint64_t seed, const std::vector<Device>& places) {
    manual_seed(seed);
    DataParallel net(SmallConvNet{}, {.devices = places});
    optim::SGD sgd(net.parameters(), {.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      sgd.zero_grad();
      net.run(classification_loss, randn<double>({5, 1, 4, 4}), three_classes(5)).backward();
      sgd.step();
    }
    return net.module().conv.weight.to_vector();
  };
  using Places = std::vector<Device>;
  for (const auto& [first, second] : {std::pair{Places{device(0)}, Places{device(1)}},
                                      std::pair{replicas(2), Places{device(2), device(3)}},
                                      std::pair{replicas(2), replicas(2)}}) {
    std::vector<double> beside;
    std::thread other([&, &places = second] { beside = train(2, places); });
    const std::vector<double> own = train(1, first);
    other.join();
    CHECK(own == train(1, first));
    CHECK(beside == train(2, second));
    CHECK(own != beside);
  }
}

TEST_CASE("bad options are refused with the values seen") {
  const auto wrap = [](const DataParallelOptions& options) {
    return [options] { const DataParallel net(Scale{}, options); };
  };
  check_error<DeviceError>(wrap({.devices = {}}), {"empty", "this machine has"});
  check_error<DeviceError>(wrap({.devices = {"cpu:0", "cuda:0"}}), {"cpu:0, cuda:0", "one kind"});
  check_error<DeviceError>(wrap({.devices = {"cuda:99"}}), {"cuda:99"});
  check_error(wrap({.devices = replicas(2), .shares = {1, 2, 3}}), {"3 shares", "2 devices"});
  check_error(wrap({.devices = replicas(2), .shares = {0, 0}}), {"add up to 0"});
  check_error(wrap({.devices = replicas(2), .shares = {-1, 2}}), {"a share is -1"});
  check_error(wrap({.devices = replicas(2), .timeout = Seconds(0)}), {"timeout is 0"});
}

struct Unlisted {
  nn::Linear<double> listed{1, 1};
  nn::Linear<double> forgotten{3, 2};
  LOCKSTEP_MODULE(listed)
};

TEST_CASE("a parameter that the module does not list is refused on any number of devices") {
  for (const int count : {1, 2}) {
    check_error([&] { wrapped(Unlisted{}, count); }, {"[2, 3]", "LOCKSTEP_MODULE does not list"});
  }
}

TEST_CASE("a parameter cannot be in wrappers on different devices, or move while wrapped") {
  Scale model;
  const DataParallel net = wrapped(model, 2);
  check_error<DeviceError>([&] { wrapped(model, 3); }, {"'w' already belongs", "clone"});
  check_error<DeviceError>([&] { model.to("cpu:9"); }, {"'w' belongs to a DataParallel", "unwrap"});
}

TEST_CASE("wrappers do not nest") {
  DataParallel outer = wrapped(Scale{});
  DataParallel inner = wrapped(Scale{});
  check_error<ReplicaError>(
      [&] { outer.run([&](Scale&, const Reals& x) { return inner(x); }, reals({1, 2})); },
      {"do not nest"});
}

}  // namespace lockstep::test::placement
