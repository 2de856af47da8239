#include "support/values.hpp"

// What a step that `skip_nonfinite` skips does to the running statistics of batch norms.
namespace lockstep::test::skipped_steps {

/// The first norm is in no graph, and the second has no parameter.
struct Net {
  nn::BatchNorm1d<double> input{2, {.affine = false}};
  nn::Linear<double> inner{2, 2};
  nn::BatchNorm1d<double> plain{2, {.momentum = std::nullopt, .affine = false}};
  nn::BatchNorm1d<double> last{2};
  LOCKSTEP_MODULE(input, inner, plain, last)

  Reals forward(const Reals& x) const { return last(tanh(plain(inner(input(x))))); }
};

Reals batch(double first) { return reals({first, 2, 3, 5, 4, 11}, {3, 2}).to(device()); }

template <class M>
std::vector<double> statistics_of(const M& module) {
  std::vector<double> all;
  for (const AnyTensor& buffer : module.buffers()) {
    const Reals values = buffer.dtype() == DType::int64 ? cast<double>(buffer.as<std::int64_t>())
                                                        : buffer.as<double>();
    for (const double value : values.to_vector()) all.push_back(value);
  }
  return all;
}

template <class M>
bool step_on(M& net, optim::Optimizer& optimizer, double first) {
  optimizer.zero_grad();
  sum(pow(net(batch(first)), 3)).backward();
  return optimizer.step();
}

TEST_CASE("a run with skipped steps ends as one that never saw their batches") {
  // With four replicas, one has no samples.
  for (const int count : {0, 1, 2, 4}) {
    INFO(count, " replicas");
    Net model;
    Net clean = clone(model.to(device()));
    std::optional<DataParallel<Net>> net;
    if (count > 0) net.emplace(model, DataParallelOptions{.devices = replicas(count)});
    optim::Adam adam(model.parameters(), {.skip_nonfinite = true});
    optim::Adam clean_adam(clean.parameters());
    const double nan = std::nan("");
    for (const double first : {nan, 1.0, HUGE_VAL, nan, 7.0, -2.0, nan}) {
      const std::vector<double> before = statistics_of(model);
      const bool is_taken = net ? step_on(*net, adam, first) : step_on(model, adam, first);
      CHECK(is_taken == std::isfinite(first));
      if (is_taken) step_on(clean, clean_adam, first);
      CHECK((statistics_of(model) == before) == !is_taken);
      for (int rank = 1; rank < count; ++rank) {
        CHECK(statistics_of(net->replica(rank)) == statistics_of(model));
      }
    }
    // The bias before a norm has a gradient of rounding errors, which Adam magnifies.
    check_values(reals(statistics_of(model)), statistics_of(clean), 1e-7);
  }
}

TEST_CASE("a skipped step undoes every pass behind its gradients, and no other") {
  for (const int count : {1, 2}) {
    DataParallel net(nn::BatchNorm1d<double>(2), {.devices = replicas(count)});
    nn::BatchNorm1d<double> other(2);
    other.to(device());
    optim::SGD sgd(net.parameters(), {.skip_nonfinite = true});
    optim::SGD other_sgd(other.parameters(), {.skip_nonfinite = true});
    sum(net(batch(2))).backward();  // Its gradient is dropped, and its statistics stay.
    net.zero_grad();
    sum(other(batch(2))).backward();
    sum(net(batch(5))).backward();
    sum(net(batch(6)) * std::nan("")).backward();  // The statistics themselves stay finite.
    sum(net(batch(7))).backward();
    CHECK_FALSE(sgd.step());
    CHECK(other_sgd.step());
    // The batch's means are 3 and 6, and its variances 1 and 21.
    check_values(reals(statistics_of(net.replica(count - 1))), {0.3, 0.6, 1, 3, 1});
    check_values(reals(statistics_of(other)), {0.3, 0.6, 1, 3, 1});
  }
}

TEST_CASE("a skipped step keeps what an earlier step or a write has left") {
  nn::BatchNorm1d<double> norm(2);
  norm.to(device());
  optim::SGD sgd(norm.parameters(), {.skip_nonfinite = true});
  CHECK(step_on(norm, sgd, 2));
  sum(norm(batch(std::nan("")))).backward();  // No zero_grad comes before this.
  CHECK_FALSE(sgd.step());
  check_values(reals(statistics_of(norm)), {0.3, 0.6, 1, 3, 1});

  sum(norm(batch(2))).backward();
  norm.running_mean.fill_(9);
  CHECK_FALSE(sgd.step());
  check_values(norm.running_mean, {9, 9});
}

TEST_CASE("a skipped step mends statistics that a frozen network updated without a graph") {
  DataParallel frozen(nn::BatchNorm1d<double>(2), {.devices = replicas(2)});
  nn::Linear<double> head(2, 1);
  optim::SGD sgd(head.to(device()).parameters(), {.skip_nonfinite = true});
  const auto add_gradient = [&](double first) {
    Reals features;
    {
      const NoGrad no_grad;
      features = frozen(batch(first));
    }
    sum(head(features)).backward();
  };
  add_gradient(2);
  CHECK(sgd.step());
  for (const double first : {1.0, std::nan(""), 4.0}) add_gradient(first);
  CHECK_FALSE(sgd.step());
  check_values(reals(statistics_of(frozen.replica(1))), {0.3, 0.6, 1, 3, 1});
}

TEST_CASE("without skip_nonfinite a NaN reaches the running statistics, as in PyTorch") {
  nn::BatchNorm1d<double> norm(2);
  optim::SGD sgd(norm.to(device()).parameters());
  CHECK(step_on(norm, sgd, std::nan("")));
  CHECK(std::isnan(norm.running_mean.to_vector()[0]));
}

TEST_CASE("the copies of running statistics take flat memory, which goes with the optimizer") {
  Net net;
  net.to(device());
  const std::size_t at_first = memory_stats(device()).allocated_bytes;
  {
    optim::SGD sgd(net.last.parameters(), {.skip_nonfinite = true});
    const auto after_steps = [&] {
      for (int step = 0; step < 5; ++step) step_on(net, sgd, step);
      return memory_stats(device()).allocated_bytes;
    };
    const std::size_t early = after_steps();
    CHECK(after_steps() == early);
  }
  net.zero_grad();
  CHECK(memory_stats(device()).allocated_bytes == at_first);
}

}  // namespace lockstep::test::skipped_steps
