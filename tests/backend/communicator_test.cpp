#include <doctest.h>

#include <algorithm>
#include <memory>
#include <thread>

#include "backend/arrays.hpp"

namespace lockstep::test::communicator_test {

using namespace arrays;

/// Up to `count` distinct devices, in another order than their numbers', with a buffer on each.
struct Group {
  std::vector<Device> members;
  std::unique_ptr<Communicator> communicator;
  std::vector<Array> buffers;

  explicit Group(int count) {
    for (const Device each : replicas(count)) {
      if (std::find(members.begin(), members.end(), each) == members.end()) {
        members.insert(members.begin(), each);
      }
    }
    communicator = backend_of(device()).connect(members, default_timeout);
  }

  /// Gives the buffers new values, and returns their sum.
  Values load(Index count, DType dtype) {
    buffers.clear();
    Values sums(count);
    for (const Device member : members) {
      const Values values = sample(count, dtype, buffers.size());
      for (Index i = 0; i < count; ++i) sums[i] += values[i];
      buffers.push_back(place(values, count, 1, dtype, buffers.size() % 2, member));
    }
    return sums;
  }

  std::vector<View> views() const { return {buffers.begin(), buffers.end()}; }
};

TEST_CASE("all_reduce leaves the same sums on every device") {
  for (const int size : {1, 2, 3}) {
    Group group(size);
    for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16, DType::int64}) {
      for (const Index count : {0, 1, 2051}) {
        INFO(size, " devices, ", count, " of ", dtype);
        const Values sums = group.load(count, dtype);
        group.communicator->all_reduce(group.views(), Overlap::no, default_timeout);
        check_close(group.buffers[0], sums, 2);
        for (const Array& buffer : group.buffers) check_equal(buffer, read(group.buffers[0]));
      }
    }
    CHECK_FALSE(group.communicator->is_broken());
  }
}

TEST_CASE("a collective follows the work before it, and precedes the work after it") {
  Group group(3);
  for (const Overlap overlap : {Overlap::no, Overlap::yes}) {
    Values expected = group.load(300, DType::int64);
    for (double& value : expected) {
      value = 4 * value * static_cast<double>(group.members.size()) + 1;
    }
    for (const Array& buffer : group.buffers) map_into<math::Mul>(buffer, buffer, Scalar(4));
    group.communicator->all_reduce(group.views(), overlap, default_timeout);
    group.communicator->all_reduce(group.views(), overlap, default_timeout);
    if (overlap == Overlap::yes) group.communicator->wait();
    for (const Array& buffer : group.buffers) map_into<math::Add>(buffer, buffer, Scalar(1));
    for (const Array& buffer : group.buffers) check_equal(buffer, expected);
  }
}

TEST_CASE("threads may assist an overlapping sum side by side") {
  Group group(3);
  const Values sums = group.load(20'011, DType::int64);
  group.communicator->all_reduce(group.views(), Overlap::yes, default_timeout);
  std::thread other([&] { group.communicator->assist(); });
  group.communicator->assist();
  group.communicator->wait();
  for (const Array& buffer : group.buffers) check_equal(buffer, sums);
  other.join();
}

TEST_CASE("broadcast copies any type from any root") {
  Group group(3);
  for (const DType dtype : all_types) {
    for (const Index count : {0, 37}) {
      const auto root = static_cast<int>(static_cast<std::size_t>(dtype) % group.members.size());
      INFO(count, " of ", dtype, " from ", root);
      group.load(count, dtype);
      group.communicator->broadcast(group.views(), root, default_timeout);
      for (const Array& buffer : group.buffers) check_equal(buffer, sample(count, dtype, root));
    }
  }
}

}  // namespace lockstep::test::communicator_test
