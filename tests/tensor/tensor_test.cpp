#include <limits>
#include <sstream>

#include "support/values.hpp"

namespace lockstep::test::tensors {

TEST_CASE_TEMPLATE("every element type makes the round trip to a device", T, float, double,
                   bfloat16, std::int64_t, std::uint8_t, bool) {
  const std::vector<T> values{T(0), T(1), T(1), T(0), T(0), T(1)};
  const Tensor<T> x = tensor<T>(values, {2, 3}, device());
  CHECK(x.shape() == Shape{2, 3});
  CHECK(x.size(-1) == 3);
  CHECK(x.device() == device());
  CHECK(x.to(other_device()).to_vector() == values);
  CHECK(transpose(x, 0, 1).to_vector() == std::vector<T>{T(0), T(0), T(1), T(0), T(1), T(1)});
  CHECK(ones<T>({}, device()).item() == T(1));
  CHECK(zeros<T>({0, 2}, device()).to_vector().empty());
}

TEST_CASE("integers keep all 64 bits") {
  constexpr std::int64_t large = (std::int64_t{1} << 62) + 1;
  CHECK(full<std::int64_t>({1}, large, device()).add_(2).item() == large + 2);
}

TEST_CASE("an integer tensor is not filled with a number that it cannot hold") {
  constexpr std::int64_t greatest = std::numeric_limits<std::int64_t>::max();
  CHECK(full<std::int64_t>({}, greatest, device()).item() == greatest);
  const auto bytes = full<std::uint8_t>({1}, 255, device());
  check_error([] { full<std::int64_t>({1}, std::nan("")); }, {"full", "int64_t", "nan"});
  check_error([&] { full_like(bytes, -1); }, {"full_like", "uint8_t", "-1"});
  check_error([&] { bytes.fill_(256); }, {"fill_", "256"});
  CHECK(bytes.item() == 255);
}

TEST_CASE("bad shapes are refused with the values seen") {
  check_error<ShapeError>([] { tensor<float>({1, 2, 3}, {2, 2}); }, {"[2, 2]", "3 values"});
  check_error<ShapeError>([] { zeros({2, -1}); }, {"zeros", "negative"});
  check_error<ShapeError>([] { zeros({1LL << 40, 1LL << 40}); }, {"2^59"});
  check_error<ShapeError>([] { zeros({2}).item(); }, {"[2]", "to_vector"});
  check_error<ShapeError>([] { zeros({2}).size(1); }, {"dimension 1"});
  check_error([] { AnyTensor(zeros({1})).as<double>(); }, {"float", "double"});
}

TEST_CASE("handles and views share memory, and a clone does not") {
  const Reals x = reals({1, 2, 3, 4}, {2, 2}).to(device());
  const Reals copy = x.clone();
  select(x, 1, 0).mul_(10);
  x.add_(reals({1, 2}).to(device()));
  check_values(x, {11, 4, 31, 6});
  check_values(copy, {1, 2, 3, 4});
  x.copy_(transpose(x, 0, 1));
  check_values(x, {11, 31, 4, 6});
  x.copy_(tensor<std::uint8_t>({7, 8}, other_device()));
  check_values(x, {7, 8, 7, 8});
}

TEST_CASE("a write in place that cannot be right is refused") {
  const Reals x = zeros<double>({2}, device());
  check_error<ShapeError>([&] { x.add_(zeros<double>({2, 2}, device())); }, {"add_", "[2, 2]"});
  check_error<DeviceError>([&] { x.sub_(zeros<double>({2}, other_device())); },
                           {"sub_", other_device().str()});
  check_error([&] { expand(x, {3, 2}).fill_(1); }, {"repeats", "clone()"});
  check_error([&] { ones_like(x).requires_grad(true).add_(x); }, {"no gradient", "x = x + y"});
}

TEST_CASE("compound assignment keeps the graph") {
  const Reals w = reals({3}).to(device()).requires_grad(true);
  Reals total = zeros<double>({1}, device());
  total += w;
  total *= w;
  total -= 1;
  total /= 2;
  check_values(total, {4});
  total.backward();
  check_grad(w, {3});
}

TEST_CASE("random numbers follow the seed, on every device, and have the right moments") {
  constexpr std::int64_t count = 20'000;
  manual_seed(7);
  const Reals uniform = rand<double>({count}, device());
  const Reals normal = randn<double>({count}, device());
  manual_seed(7);
  check_same(rand<double>({count}), uniform, 0);
  check_same(randn<double>({count}), normal);
  CHECK(rand<double>({4}).to_vector() != rand<double>({4}).to_vector());
  // Five standard errors.
  const double error = 5 / std::sqrt(static_cast<double>(count));
  check_values(mean(uniform), {0.5}, error / std::sqrt(12.0));
  check_values(mean(normal), {0}, error);
  check_values(mean(normal * normal), {1}, error * std::sqrt(2.0));
}

std::string printed(const AnyTensor& x) {
  std::ostringstream text;
  text << x;
  return text.str();
}

TEST_CASE("a tensor prints as aligned lists, and a large one only at its edges") {
  CHECK(printed(reals({1, -2.5, 30, 4}, {2, 2}).requires_grad(true)) ==
        "tensor([[   1, -2.5],\n        [  30,    4]], shape=[2, 2], dtype=double, device=cpu:0, "
        "requires_grad=true)");
  CHECK(printed(tensor<std::uint8_t>({65}, {})) ==
        "tensor(65, shape=[], dtype=uint8_t, device=cpu:0)");
  CHECK(printed(zeros<bool>({0})) == "tensor([], shape=[0], dtype=bool, device=cpu:0)");
  CHECK(
      printed(ones({2000}, device())).starts_with("tensor([1, 1, 1, ..., 1, 1, 1], shape=[2000]"));
  CHECK(printed(Reals()) == "tensor(undefined)");
}

TEST_CASE("copying a parameter shares it, and making one from a tensor does not") {
  const Reals initial = reals({1, 2}).to(device());
  Parameter<double> w = initial;
  const Parameter<double> tied = w;
  const Reals before = sum(w * w);
  w = reals({5, 6});
  CHECK(tied.device() == device());
  check_values(tied, {5, 6});
  check_values(initial, {1, 2});
  before.backward();
  check_grad(tied, {2, 4});
  check_error([&] { Buffer<double>(initial).requires_grad(true); }, {"Parameter"});
}

}  // namespace lockstep::test::tensors
