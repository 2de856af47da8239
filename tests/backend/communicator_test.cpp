#include <doctest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <thread>

#include "backend/arrays.hpp"

namespace lockstep::test::communicator_test {

using namespace arrays;

std::vector<View> views_of(const std::vector<Array>& arrays) {
  return {arrays.begin(), arrays.end()};
}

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

  std::vector<View> views() const { return views_of(buffers); }
  Index size() const { return std::ssize(members); }

  /// Returns an array of guards on each device.
  std::vector<Array> outputs(Index count, DType dtype) const {
    std::vector<Array> arrays;
    arrays.reserve(members.size());
    for (const Device member : members) arrays.push_back(place({}, count, 1, dtype, 1, member));
    return arrays;
  }

  /// Returns each rank's own block of its buffer.
  std::vector<View> own_blocks() const {
    std::vector<View> blocks = views();
    const Index count = buffers[0].numel() / size();
    for (Index rank = 0; rank < size(); ++rank) narrow_view(blocks[rank], 0, rank * count, count);
    return blocks;
  }
};

Values block_of(const Values& whole, Index rank, Index count) {
  return {whole.begin() + rank * count, whole.begin() + (rank + 1) * count};
}

TEST_CASE("all_reduce leaves the same sums on every device") {
  for (const int size : {1, 2, 3}) {
    Group group(size);
    for (const DType dtype :
         {DType::float32, DType::float64, DType::bfloat16, DType::float16, DType::int64}) {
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

TEST_CASE("a collective waits for the work before it, and precedes the work after it") {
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
  std::thread other([&] { group.communicator->assist(1); });
  group.communicator->assist(0);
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

TEST_CASE("all_gather leaves every rank's block on every device, for any type") {
  for (const int size : {1, 2, 3}) {
    Group group(size);
    for (const DType dtype : all_types) {
      for (const Index count : {0, 1, 1031}) {
        INFO(size, " devices, ", count, " of ", dtype);
        group.load(count, dtype);
        const std::vector<Array> outputs = group.outputs(group.size() * count, dtype);
        group.communicator->all_gather(views_of(outputs), group.views(), default_timeout);
        Values expected;
        for (Index rank = 0; rank < group.size(); ++rank) {
          const Values block = sample(count, dtype, rank);
          check_equal(group.buffers[rank], block);
          expected.insert(expected.end(), block.begin(), block.end());
        }
        for (const Array& output : outputs) check_equal(output, expected);
      }
    }
  }
}

TEST_CASE("all_gather keeps a negative zero and a NaN's payload") {
  Group group(3);
  const std::vector<std::uint32_t> bits{0x80000000U, 0x7f800123U};
  group.load(2, DType::float32);
  for (const Array& buffer : group.buffers) buffer.queue().upload(buffer.data, bits.data(), 8);
  const std::vector<Array> outputs = group.outputs(2 * group.size(), DType::float32);
  group.communicator->all_gather(views_of(outputs), group.views(), default_timeout);
  for (const Array& output : outputs) {
    std::vector<std::uint32_t> got(output.numel());
    output.queue().download(got.data(), output.data, extent_bytes(output));
    for (std::size_t i = 0; i < got.size(); ++i) CHECK(got[i] == bits[i % 2]);
  }
}

TEST_CASE("reduce_scatter leaves each rank its block of the sums") {
  for (const int size : {1, 2, 3}) {
    Group group(size);
    for (const DType dtype :
         {DType::float32, DType::float64, DType::bfloat16, DType::float16, DType::int64}) {
      for (const Index count : {0, 1, 1031}) {
        INFO(size, " devices, ", count, " of ", dtype);
        const Values sums = group.load(group.size() * count, dtype);
        const std::vector<Array> outputs = group.outputs(count, dtype);
        group.communicator->reduce_scatter(views_of(outputs), group.views(), default_timeout);
        for (Index rank = 0; rank < group.size(); ++rank) {
          check_close(outputs[rank], block_of(sums, rank, count), 2);
          check_equal(group.buffers[rank], sample(group.size() * count, dtype, rank));
        }
        if (device().is_cuda()) continue;  // NCCL does not promise all_reduce's bits.
        group.communicator->all_reduce(group.views(), Overlap::no, default_timeout);
        for (Index rank = 0; rank < group.size(); ++rank) {
          check_equal(outputs[rank], block_of(read(group.buffers[0]), rank, count));
        }
      }
    }
  }
}

TEST_CASE("reduce_scatter and all_gather work in place, in order with other work") {
  for (const int size : {1, 3}) {
    Group group(size);
    Values expected = group.load(group.size() * 700, DType::int64);
    for (double& value : expected) value = 4 * value * static_cast<double>(group.size()) + 1;
    for (const Array& buffer : group.buffers) map_into<math::Mul>(buffer, buffer, Scalar(4));
    group.communicator->all_reduce(group.views(), Overlap::yes, default_timeout);
    group.communicator->reduce_scatter(group.own_blocks(), group.views(), default_timeout);
    for (const Array& buffer : group.buffers) map_into<math::Add>(buffer, buffer, Scalar(1));
    group.communicator->all_gather(group.views(), group.own_blocks(), default_timeout);
    for (const Array& buffer : group.buffers) check_equal(buffer, expected);
  }
}

}  // namespace lockstep::test::communicator_test
