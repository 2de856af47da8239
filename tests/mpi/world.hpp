#pragma once

#include <doctest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "lockstep/mpi.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

// Every process runs every test, and compares its part with the bare module on one device.
namespace lockstep::test::processes {

inline constexpr Seconds patience{120};

inline mpi::Group& world() {
  static mpi::Group group({.timeout = patience});
  return group;
}

inline int rank() { return world().rank(); }
inline int last_rank() { return world().size() - 1; }

/// The processes have two, one, three and one.
inline std::vector<Device> own_devices() {
  constexpr std::array starts{0, 2, 3, 6, 7};
  std::vector<Device> list;
  for (int index = starts.at(rank()); index < starts.at(rank() + 1); ++index) {
    list.push_back(device(index));
  }
  return list;
}

inline DataParallelOptions in_group(Seconds timeout = patience) {
  return {.devices = own_devices(), .timeout = timeout, .group = world(), .bucket_bytes = 512};
}

/// In a folder that launch.sh makes for all processes.
inline std::string shared_path(const std::string& name) {
  const char* folder = std::getenv("LOCKSTEP_TEST_FOLDER");
  REQUIRE_MESSAGE(folder != nullptr, "start this program with tests/mpi/launch.sh");
  return std::string(folder) + "/" + name;
}

inline std::vector<std::string> from_all(const std::string& message) {
  return impl_of(ProcessGroup(world()))->exchange(message, patience);
}

/// How many rows each process has. Those beyond the group's size are not used.
struct Rows {
  std::array<std::int64_t, 4> counts;

  std::int64_t before(int process) const {
    std::int64_t sum = 0;
    for (int other = 0; other < process; ++other) sum += counts.at(other);
    return sum;
  }
  std::int64_t total() const { return before(world().size()); }

  template <class T>
  Tensor<T> own(const Tensor<T>& whole) const {
    return narrow(whole, 0, before(rank()), counts.at(rank()));
  }
};

/// Uneven; the first process without rows; others without, and fewer rows than devices.
inline constexpr std::array splits{Rows{{4, 3, 5, 1}}, Rows{{0, 5, 2, 2}}, Rows{{3, 0, 1, 0}}};

inline void check_same(const Tensor<double>& got, const Tensor<double>& expected) {
  REQUIRE(got.shape() == expected.shape());
  const std::vector<double> a = got.to_vector();
  const std::vector<double> b = expected.to_vector();
  std::size_t far_apart = 0;
  for (std::size_t i = 0; i < a.size(); ++i) far_apart += std::abs(a[i] - b[i]) <= 1e-10 ? 0 : 1;
  CHECK_MESSAGE(far_apart == 0, got, " is not ", expected);
}

inline std::string bits_of(const Tensor<double>& x) {
  const std::vector<double> values = x.to_vector();
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)};
}

inline void check_same_on_all(const std::string& bits) {
  if (world().size() == 1) return;
  for (const std::string& theirs : from_all(bits)) CHECK((theirs == bits));
}

/// A convolution, both batch norms and dropout.
struct Net {
  explicit Net(const nn::BatchNormOptions& options = {}) : norm1(3, options), norm2(6, options) {}

  nn::Conv2d<double> conv{1, 3, 3, {.bias = false}};
  nn::BatchNorm2d<double> norm1;
  nn::Linear<double> hidden{12, 6, {.bias = false}};
  nn::BatchNorm1d<double> norm2;
  nn::Linear<double> head{6, 4};
  double dropped = 0.25;
  LOCKSTEP_MODULE(conv, norm1, hidden, norm2, head)

  Tensor<double> forward(const Tensor<double>& images) {
    const Tensor<double> features = flatten(relu(norm1(conv(images))), 1);
    return head(dropout(tanh(norm2(hidden(features))), dropped, is_training()));
  }

  std::vector<Tensor<double>> state() const {
    return {conv.weight,       norm1.weight,  norm1.bias,   norm1.running_mean,
            norm1.running_var, hidden.weight, norm2.weight, norm2.running_mean,
            norm2.running_var, head.weight,   head.bias};
  }
};

inline Net net_with_seed(std::uint64_t seed, const nn::BatchNormOptions& options = {}) {
  manual_seed(seed);
  Net net(options);
  net.to(own_devices().front());
  return net;
}

inline void check_same_state(const DataParallel<Net>& wrapped, const Net& bare) {
  const std::vector<Tensor<double>> expected = bare.state();
  for (std::size_t replica = 0; replica < wrapped.devices().size(); ++replica) {
    const std::vector<Tensor<double>> got = wrapped.replica(replica).state();
    for (std::size_t i = 0; i < got.size(); ++i) check_same(got[i], expected[i]);
  }
  std::string bits;
  for (const Tensor<double>& values : wrapped.module().state()) bits += bits_of(values);
  check_same_on_all(bits);
}

struct Batch {
  Tensor<double> images;
  Tensor<std::int64_t> labels;
};

inline Batch batch_of(std::int64_t rows, std::uint64_t seed) {
  manual_seed(seed);
  std::vector<std::int64_t> labels(rows);
  for (std::int64_t i = 0; i < rows; ++i) labels[i] = (i * 7 + 1) % 4;
  const Device first = own_devices().front();
  return {randn<double>({rows, 1, 4, 4}).to(first), tensor<std::int64_t>(labels, rows, first)};
}

inline Tensor<double> loss_of(Net& net, const Tensor<double>& images,
                              const Tensor<std::int64_t>& labels) {
  return cross_entropy(net(images), labels, {.ignore_index = 2});
}

inline Tensor<double> group_loss(DataParallel<Net>& net, const Batch& batch,
                                 const Rows& rows = splits[0]) {
  return net.run(&loss_of, rows.own(batch.images), rows.own(batch.labels));
}

/// A wrapped network and the bare one that it must follow, each with its optimizer.
struct Twins {
  explicit Twins(const DataParallelOptions& options = in_group())
      : wrapped(net_with_seed(1 + rank()), options) {}

  /// Only the first process seeds its dropout as the bare network does.
  void step(std::uint64_t seed, const Rows& rows = splits[0]) {
    const Batch batch = batch_of(rows.total(), seed);
    manual_seed(seed + 100 * static_cast<std::uint64_t>(rank()));
    sgd.zero_grad();
    const Tensor<double> loss = group_loss(wrapped, batch, rows);
    loss.backward();
    const GradientNorm norm = clip_grad_norm(wrapped.parameters(), 0.5);
    sgd.step();

    manual_seed(seed);
    bare_sgd.zero_grad();
    const Tensor<double> bare_loss = loss_of(bare, batch.images, batch.labels);
    bare_loss.backward();
    const GradientNorm bare_norm = clip_grad_norm(bare.parameters(), 0.5);
    bare_sgd.step();

    CHECK(bare_norm.item() > 0.5);
    check_same(loss, bare_loss);
    check_same(norm.tensor(), bare_norm.tensor());
    check_same_state(wrapped, bare);
  }

  Net bare = net_with_seed(1);
  DataParallel<Net> wrapped;
  optim::SGD bare_sgd{bare.parameters(), {.lr = 0.1, .momentum = 0.9}};
  optim::SGD sgd{wrapped.parameters(), {.lr = 0.1, .momentum = 0.9}};
};

}  // namespace lockstep::test::processes
