#include <algorithm>
#include <limits>

#include "parallel/models.hpp"

namespace lockstep::test::memory {

struct Wide {
  nn::Linear<double> in{2, 64};
  nn::Linear<double> out{64, 64};
  LOCKSTEP_MODULE(in, out)
  Reals forward(const Reals& x) { return out(tanh(tanh(tanh(in(x))))); }
};

/// The most memory that `action` adds on a device.
double peak_during(Device place, const std::function<void()>& action) {
  reset_peak_memory_stats(place);
  const std::size_t before = memory_stats(place).allocated_bytes;
  action();
  return static_cast<double>(memory_stats(place).peak_allocated_bytes - before);
}

TEST_CASE("with the loss inside run, the first device holds no more than the others") {
  const Reals x = randn<double>({96, 2}, "cpu:9");
  const Labels y = three_classes(96).to("cpu:9");
  std::vector<double> peaks;
  peaks.reserve(2);
  for (int rank = 0; rank < 2; ++rank) {
    peaks.push_back(peak_during(device(rank), [&] {
      Wide model;
      DataParallel net = wrapped(model.to("cpu:9"));
      optim::SGD sgd(net.parameters(), {.momentum = 0.9});
      net.run(classification_loss, x, y).backward();
      sgd.step();
    }));
  }
  // Replicas that share a device interleave as they like.
  if (device(0) != device(1)) {
    CHECK(std::max(peaks[0], peaks[1]) <= 1.05 * std::min(peaks[0], peaks[1]));
  }
}

TEST_CASE("NoGrad reaches the replicas, so validation takes less memory than training") {
  DataParallel net = wrapped(Wide{});
  const Reals x = randn<double>({96, 2});
  const auto forward = [&] {
    return net.run(
        [](Wide& m, const Reals& rows) {
          return std::vector{static_cast<int>(m(rows).requires_grad())};
        },
        x);
  };
  const double training = peak_during(device(1), [&] { net.run(mean_output, x).backward(); });
  CHECK(forward() == std::vector{1, 1});
  const NoGrad no_grad;
  CHECK(forward() == std::vector{0, 0});
  CHECK_FALSE(net(x).requires_grad());
  CHECK(peak_during(device(1), [&] { net.run(mean_output, x); }) < training);
}

TEST_CASE_TEMPLATE("an embedding adds to its slot, whether it is tied or used twice", T, float,
                   bfloat16) {
  DataParallel net = wrapped(nn::Embedding<T>(4096, 64), 2);
  net.module().weight.detach().fill_(1);
  const Labels tokens = tensor<std::int64_t>({5, 7, 5, 5}, {2, 2});
  for (const bool is_tied : {false, true}) {
    const auto loss = [&](nn::Embedding<T>& m, const Labels& x) {
      const Tensor<T> rows = m(x) + m(x + 1);
      return batch_sum(cast<float>(is_tied ? linear(rows, m.weight) / 4096 : rows));
    };
    net.run(loss, tokens).backward();
    net.zero_grad();
    const double peak = peak_during(device(1), [&] { net.run(loss, tokens).backward(); });
    CHECK(peak < 0.5 * 4096 * 64 * sizeof(float));
    // Each use of a row gives it 1. The head gives every row 2 / 4096 for each of the four tokens.
    Reals expected = full<double>({4096, 64}, is_tied ? 8.0 / 4096 : 0);
    narrow(expected, 0, 5, 4).add_(reals({3, 3, 1, 1}, {4, 1}));
    check_same(cast<double>(*net.module().weight.grad()), expected, 0);
  }
}

TEST_CASE("on one device too, a tied embedding's gradient takes one array") {
  DataParallel net = wrapped(nn::Embedding<double>(4096, 64), 1);
  const auto loss = [](nn::Embedding<double>& m, const Labels& x) {
    return batch_sum(linear(m(x), m.weight));
  };
  const auto backward = [&] { net.run(loss, tensor<std::int64_t>({5, 7})).backward(); };
  backward();
  net.zero_grad();
  CHECK(peak_during(device(), backward) < 1.5 * 4096 * 64 * sizeof(double));
}

TEST_CASE("after running out of memory the weights are unchanged and a smaller batch works") {
  DataParallel net = wrapped(Wide{});
  Wide one = twin_of(net.module());
  const Reals large = randn<double>({200'000, 2}, "cpu:9");
  empty_cache();
  set_memory_limit(device(1), memory_stats(device(1)).reserved_bytes + (std::size_t{32} << 20U));
  check_error<OutOfMemory>([&] { net.run(mean_output, large); }, {"replica", device(1).str()});
  const Reals small = narrow(large, 0, 0, 4);
  net.run(mean_output, small).backward();
  set_memory_limit(device(1), std::numeric_limits<std::size_t>::max());
  mean(one(small.to(device()))).backward();
  check_replicas(net, one);
}

}  // namespace lockstep::test::memory
