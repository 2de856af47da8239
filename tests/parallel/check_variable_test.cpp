#include <atomic>
#include <memory>

#include "parallel/check_support.hpp"

namespace lockstep::test::checking {

inline const auto shard_mean = [](Scale& m, const Reals& x) { return batch_sum(m(x) / x.size(0)); };

TEST_CASE("LOCKSTEP_CHECK_PARALLEL throws on a difference, on one device too") {
  for (const int count : {1, 2}) {
    const CheckVariable on("1");
    DataParallel net = wrapped(Scale{}, count);
    check_error([&] { net.run(shard_mean, column()); },
                {"LOCKSTEP_CHECK_PARALLEL", "the result is 5, but 2.5 on one device",
                 "begins at div", "batch_size()"});
    check_values(net.run(mean_output, column()), {2.5});
  }
  for (const char* value : {"0", ""}) {
    const CheckVariable off(value);
    check_values(wrapped(Scale{}).run(shard_mean, column()), {5});
  }
  const CheckVariable unclear("yes");
  check_error([] { wrapped(Scale{}); }, {"LOCKSTEP_CHECK_PARALLEL is 'yes'", "1 or 0"});
}

TEST_CASE("LOCKSTEP_CHECK_PARALLEL checks the first two calls of each function in each mode") {
  const CheckVariable on("1");
  DataParallel net = wrapped(Scale{}, 1);
  std::atomic<int> calls = 0;
  const auto counted = [&](Scale& m, const Reals& x) {
    ++calls;
    return m(x);
  };
  const auto is_checked = [&](const Reals& x) {
    calls = 0;
    net.run(counted, x);
    return calls > 2;
  };
  const auto check_first_two = [&] {
    CHECK(is_checked(column()));
    CHECK(is_checked(column()));
    CHECK_FALSE(is_checked(column()));
    CHECK(calls == 1);
  };
  CHECK_FALSE(is_checked(ones<double>({1, 1})));  // One row has no split, and does not count.
  check_first_two();
  net.eval();
  check_first_two();
  const NoGrad no_grad;
  check_first_two();
  check_error([&] { net.run(shard_mean, column()); }, {"LOCKSTEP_CHECK_PARALLEL"});
}

TEST_CASE("LOCKSTEP_CHECK_PARALLEL splits along the wrapper's dimension") {
  const CheckVariable on("1");
  DataParallel net(Scale{}, {.devices = replicas(2), .dim = 1});
  const Reals row = reals({1, 2, 3, 4}, {1, 4});
  check_values(net(row), {1, 2, 3, 4});
  const auto wrong = [](Scale&, const Reals& x) { return x / x.size(1); };
  check_error([&] { net.run(wrong, row); }, {"4 rows split as 2 + 2"});
}

/// Returns every number that three steps of training give or change, and the next random number.
template <class T>
std::vector<double> training_record(const char* variable, const std::vector<Device>& places) {
  const CheckVariable setting(variable);
  manual_seed(5);
  DataParallel net(Classifier<T>{}, {.devices = places});
  optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
  std::vector<double> record;
  const auto keep = [&](const AnyTensor& x) {
    const NoGrad no_grad;
    for (const double value : empty<double>(x.shape()).copy_(x).to_vector())
      record.push_back(value);
  };
  const auto loss_in_place = [](Classifier<T>& m, const Tensor<T>& x, const Labels& y) {
    return cross_entropy(m(x.mul_(2)), y);
  };
  for (int step = 0; step < 3; ++step) {
    const Tensor<T> x = randn<T>({5, 1, 6, 6}, device());
    const auto loss = net.run(loss_in_place, x, three_classes(5));
    loss.backward();  // The gradients add up over the steps.
    sgd.step();
    keep(loss);
    keep(x);
  }
  for (const auto& parameter : net.parameters()) {
    keep(parameter);
    keep(*parameter.grad());
  }
  for (const AnyTensor& buffer : net.buffers()) keep(buffer);
  keep(rand({1}));
  return record;
}

TEST_CASE_TEMPLATE("LOCKSTEP_CHECK_PARALLEL changes no bit of a run", T, float, bfloat16) {
  for (const std::vector<Device>& places : {replicas(1), replicas(3), {device(), device()}}) {
    CHECK(training_record<T>("1", places) == training_record<T>("0", places));
  }
}

struct Counter {
  int calls = 0;
  Reals total = zeros<double>({1}, device());
  Reals carried;
  LOCKSTEP_MODULE()
};

TEST_CASE("LOCKSTEP_CHECK_PARALLEL leaves plain members to the real call") {
  const CheckVariable on("1");
  DataParallel net = wrapped(Counter{}, 1);
  const auto count = [](Counter& m, const Reals& x) {
    if (batch_offset() == 0) m.total.add_(batch_size());  // Copies of the module share this tensor.
    return x * ++m.calls;
  };
  for (const double call : {1, 2, 3}) {
    check_values(net.run(count, column()), {call, 2 * call, 3 * call, 4 * call});
  }
  CHECK(net.module().calls == 3);
  check_values(net.module().total, {12});
}

TEST_CASE("LOCKSTEP_CHECK_PARALLEL lets a module carry its rows from call to call") {
  const CheckVariable on("1");
  const auto accumulate = [](Counter& m, const Reals& x) {
    return m.carried = m.carried.defined() ? m.carried + x : x * 1;
  };
  for (const int count : {1, 2, 4}) {
    DataParallel net = wrapped(Counter{}, count);
    net.run(accumulate, column());
    check_values(net.run(accumulate, column()), {2, 4, 6, 8});
  }
}

TEST_CASE("LOCKSTEP_CHECK_PARALLEL takes a function that cannot be copied") {
  const CheckVariable on("1");
  std::vector<std::unique_ptr<int>> factors;  // Its type claims to be copyable.
  factors.push_back(std::make_unique<int>(3));
  auto triple = [own = std::move(factors)](Scale&, const Reals& x) mutable { return x * *own[0]; };
  check_values(wrapped(Scale{}).run(std::move(triple), column()), {3, 6, 9, 12});
}

TEST_CASE("LOCKSTEP_CHECK_PARALLEL leaves a call's own error as it is") {
  const CheckVariable on("1");
  const auto centre = [](Scale&, const Reals& x) { return x - mean(x); };
  check_error<ReplicaError>([&] { wrapped(Scale{}).run(centre, column()); }, {"batch_mean"});
}

}  // namespace lockstep::test::checking
