#include <array>
#include <vector>

#include "support/values.hpp"

namespace lockstep::test::blobs {

TEST_CASE("from_blob shares the caller's memory, with its strides") {
  const Reals owner = reals({0, 1, 2, 3, 4, 5}).to(device());
  const BlobOptions columns{.strides = {1, 3},
                            .stream = device().is_cuda() ? cuda::stream(device()) : nullptr};
  const Reals x = from_blob(owner.data() + 1, {2, 2}, device(), columns);
  CHECK(x.data() == owner.data() + 1);
  check_values(x, {1, 4, 2, 5});
  x.mul_(10);
  check_values(owner, {0, 10, 20, 3, 40, 50});
  check_values(from_blob<double>(static_cast<void*>(owner.data()), {2, 1}, device(),
                                 {.stream = columns.stream}),
               {0, 10});
}

TEST_CASE("a write in place sees the old values of an operand that borrows the same memory") {
  const auto after = [](const auto& write) {
    const Reals owner = reals({1, 2, 3, 4}).to(device());
    const BlobOptions options{.stream = device().is_cuda() ? cuda::stream(device()) : nullptr};
    write(reshape(owner, {2, 2}), from_blob(owner.data(), {2, 2}, device(), options));
    return owner;
  };
  using X = const Reals&;
  check_values(after([](X a, X b) { a.add_(transpose(b, 0, 1)); }), {2, 5, 5, 8});
  check_values(after([](X a, X b) { b.copy_(transpose(a, 0, 1)); }), {1, 3, 2, 4});
  const auto swapped = tensor<std::int64_t>({1, 0}).to(device());
  check_values(after([&](X a, X b) { a.index_add_(0, swapped, b); }), {4, 6, 4, 6});
}

TEST_CASE("a blob's deleter runs once, after its last view and graph have gone") {
  std::array<double, 2> memory{3, 4};
  int calls = 0;
  const auto deleter = [&](void* data) { calls += data == memory.data() ? 1 : 100; };
  const Reals w = reals({1}).requires_grad(true);
  const Reals loss =
      sum(w * narrow(from_blob(memory.data(), 2, "cpu", {.deleter = deleter}), 0, 1, 1));
  CHECK(calls == 0);
  loss.backward();
  CHECK(calls == 1);
  check_grad(w, {4});

  check_error([&] { from_blob(memory.data(), -1, "cpu", {.deleter = deleter}); }, {"negative"});
  CHECK(calls == 1);
}

TEST_CASE("a parameter over a blob is trained in the caller's memory") {
  std::array<double, 1> memory{3};
  const Parameter<double> w = from_blob(memory.data(), 1);
  optim::SGD sgd(std::vector{w}, {.lr = 0.25});
  sum(w * w).backward();
  sgd.step();
  CHECK(memory[0] == 1.5);
}

TEST_CASE("from_blob refuses what could not be read") {
  std::array<float, 4> memory{};
  void* odd = reinterpret_cast<char*>(memory.data()) + 1;
  check_error([] { from_blob(static_cast<float*>(nullptr), 2); }, {"from_blob", "null"});
  check_error([&] { from_blob<float>(odd, 2); }, {"aligned to a float"});
  check_error<ShapeError>([&] { from_blob(memory.data(), {2, 2}, "cpu", {.strides = 1}); },
                          {"[1]", "[2, 2]"});
  check_error<ShapeError>([&] { from_blob(memory.data(), 2, "cpu", {.strides = -1}); },
                          {"negative"});
  CHECK(from_blob(static_cast<float*>(nullptr), {0, 3}, device()).shape() == Shape{0, 3});
  if (device().is_cpu()) return;
  check_error<DeviceError>([&] { from_blob(memory.data(), 4, device()); },
                           {"the host's", "to(device)"});
  if (device(1) == device()) return;
  check_error<DeviceError>([] { from_blob(zeros(2, device(1)).data(), 2, device()); },
                           {device(1).str(), device().str()});
}

}  // namespace lockstep::test::blobs
