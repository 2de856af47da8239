#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "io/files.hpp"
#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"

namespace resume_test {

using namespace lockstep;

template <class T>
struct Net {
  std::int64_t width = 6;
  Parameter<T> inner = randn<T>({width, 3});
  Parameter<T> outer = randn<T>({1, width});
  LOCKSTEP_MODULE(inner, outer)

  Tensor<T> forward(const Tensor<T>& x) {
    return linear(dropout(tanh(linear(x, inner)), 0.3, is_training()), outer);
  }
};

template <class T>
auto twelve_samples() {
  const Tensor<float> x = sin(reshape(arange<float>(36), {12, 3}));
  return data::TensorDataset(cast<T>(x), cast<T>(sum(x, {1}, true)));
}

/// Three batches an epoch, with dropout, Adam and a schedule.
template <class T>
struct Run {
  Run(int replicas, std::int64_t width = 6)
      : net(Net<T>{width}, {.devices = test::replicas(replicas)}) {}

  /// Stops after step `last`, without leaving its epoch unless `finish_epoch` is set.
  void train_to(std::int64_t last, bool finish_epoch = false) {
    while (schedule.steps() < last) {
      for (auto [x, y] : loader) {
        adam.zero_grad();
        net.run([](Net<T>& m, auto in, auto out) { return batch_mean(square(m(in) - out)); }, x, y)
            .backward();
        adam.step();
        schedule.step();
        if (schedule.steps() == last && !finish_epoch) return;
      }
    }
  }

  std::vector<double> weights() const {
    const Net<T>& last = net.replica(net.devices().size() - 1);
    return cast<double>(cat({flatten(last.inner), flatten(last.outer)})).to_vector();
  }

  void save_to(const std::string& path) const {
    save_checkpoint(path, net, adam, schedule, loader);
  }
  void load_from(const std::string& path) { load_checkpoint(path, net, adam, schedule, loader); }

  DataParallel<Net<T>> net;
  optim::Adam adam{net.parameters(), {.lr = 0.02}};
  optim::CosineAnnealingLR schedule{adam, {.T_max = 12}};
  data::Loader<data::TensorDataset<T, T>> loader{twelve_samples<T>(),
                                                 {.batch_size = 4, .shuffle = true}};
};

template <class T>
std::vector<double> unbroken() {
  manual_seed(1);
  Run<T> run(2);
  run.train_to(9);
  return run.weights();
}

/// The second half starts from another seed, so it has nothing but the file.
template <class T>
std::vector<double> resumed(std::int64_t stop, bool finish_epoch, int replicas) {
  const test::ScratchFolder folder;
  {
    manual_seed(1);
    Run<T> first(2);
    first.train_to(stop, finish_epoch);
    first.save_to(folder / "run");
  }
  manual_seed(2);
  Run<T> second(replicas);
  second.load_from(folder / "run");
  second.train_to(9);
  return second.weights();
}

TEST_CASE_TEMPLATE("a resumed run has the bits of the unbroken one", T, double, bfloat16) {
  const std::vector<double> expected = unbroken<T>();
  for (const auto& [stop, finish_epoch] :
       {std::pair{0, false}, {3, true}, {3, false}, {4, false}}) {
    CHECK_MESSAGE(resumed<T>(stop, finish_epoch, 2) == expected, "saved after step ", stop);
  }
}

TEST_CASE("a run resumes on any number of devices") {
  const std::vector<double> expected = unbroken<double>();
  for (const auto& [stop, replicas] : {std::pair{3, 1}, {4, 1}, {3, 4}, {4, 4}}) {
    const std::vector<double> weights = resumed<double>(stop, stop == 3, replicas);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      CHECK(weights[i] == doctest::Approx(expected[i]).epsilon(1e-10));
    }
  }
}

TEST_CASE("a run goes back to an earlier checkpoint of its own") {
  const test::ScratchFolder folder;
  const std::vector<double> expected = unbroken<double>();
  for (const int stop : {0, 4}) {
    manual_seed(1);
    Run<double> run(2);
    run.train_to(stop);
    run.save_to(folder / "run");
    run.train_to(7);
    run.load_from(folder / "run");
    run.train_to(9);
    CHECK(run.weights() == expected);
  }
}

TEST_CASE("resuming takes no more memory than a fresh start, on any device") {
  const test::ScratchFolder folder;
  const std::vector<Device> watched{test::device(0), test::device(1), test::device(2), Device()};
  const auto peaks = [&](const auto& action) {
    std::vector<std::size_t> bytes;
    for (const Device device : watched) {
      reset_peak_memory_stats(device);
      bytes.push_back(memory_stats(device).allocated_bytes);
    }
    action();
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = memory_stats(watched[i]).peak_allocated_bytes - bytes[i];
    }
    return bytes;
  };
  constexpr std::int64_t width = 2000;
  Run<float>(2, width).train_to(2);  // Libraries take their workspaces once.
  const auto fresh = peaks([&] {
    Run<float> run(2, width);
    run.train_to(2);
    run.save_to(folder / "run");
    // With the optimizer's state in place, a load needs nothing at all.
    const std::size_t held = memory_stats(test::device()).allocations;
    run.load_from(folder / "run");
    CHECK(memory_stats(test::device()).allocations == held);
  });
  const auto after_load = peaks([&] {
    Run<float> run(2, width);
    run.load_from(folder / "run");
    run.train_to(3);
  });
  // Threads may overlap a few small temporaries differently; a second copy of a weight is far more.
  constexpr std::size_t slack = 1024;
  for (std::size_t i = 0; i < watched.size(); ++i) CHECK(after_load[i] <= fresh[i] + slack);
}

}  // namespace resume_test
