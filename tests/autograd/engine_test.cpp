#include "support/values.hpp"

namespace lockstep::test::engine {

Reals leaf(const std::vector<double>& values) {
  return reals(values).to(device()).requires_grad(true);
}

TEST_CASE("a gradient is absent until backward reaches it, and then accumulates") {
  const Reals x = leaf({1, 2});
  const Reals unused = leaf({1});
  CHECK_FALSE(x.grad().has_value());
  sum(x * x + x).backward();
  check_grad(x, {3, 5});
  sum(x).backward();
  check_grad(x, {4, 6});
  CHECK_FALSE(unused.grad().has_value());
}

TEST_CASE("gradients that share their source do not share memory") {
  const Reals a = leaf({1, 2});
  const Reals b = leaf({3, 4});
  const Reals seed = reals({1, 10}).to(device());
  (a + b).backward(seed);
  sum(a).backward();
  check_grad(a, {2, 11});
  check_grad(b, {1, 10});
  check_values(seed, {1, 10});
}

TEST_CASE("a gradient crosses devices and types") {
  const Reals x = leaf({1, 2});
  const Tensor<float> far = cast<float>(x.to(other_device()));
  sum(far * far).backward();
  CHECK(x.grad()->device() == device());
  check_grad(x, {2, 4});
}

TEST_CASE("a parameter that moved between two uses gets the sum of both gradients") {
  nn::Linear<double> layer(1, 2);
  layer.to(device());
  const Reals before = sum(layer.bias * 2);
  layer.to(other_device());
  (before.to(other_device()) + sum(layer.bias * 3)).backward();
  check_grad(layer.bias, {5, 5});
}

TEST_CASE("a second backward needs retain_graph") {
  const Reals x = leaf({3});
  const Reals y = sum(x * x);
  y.backward({.retain_graph = true});
  y.backward();
  check_grad(x, {12});
  check_error([&] { y.backward(); }, {"second backward", "retain_graph"});
  check_grad(x, {12});
}

TEST_CASE("a saved tensor that changes in place, through any view, is an error") {
  const Reals x = leaf({3});
  const Reals factor = reals({2, 2}).to(device());
  const Reals y = sum(x * factor);
  narrow(factor, 0, 1, 1).fill_(5);
  check_error([&] { y.backward(); }, {"[2]", "mul saved", "changed in place"});

  const Reals result = exp(x);
  result.detach().zero_();
  check_error([&] { sum(result).backward(); }, {"exp saved"});
}

TEST_CASE("backward says why it cannot start") {
  const Reals x = leaf({1, 2});
  check_error<ShapeError>([&] { (x * 2).backward(); }, {"[2]", "sum or mean"});
  check_error<ShapeError>([&] { (x * 2).backward(ones<double>({3}, device())); }, {"[3]", "[2]"});
  check_error<DeviceError>([&] { (x * 2).backward(ones<double>({2}, other_device())); },
                           {other_device().str()});
  check_error([&] { sum(x.detach()).backward(); }, {"no graph"});
  check_error([&] { Reals().backward(); }, {"undefined"});
  check_error([&] { (x * 2).requires_grad(false); }, {"detach()"});
  check_error([&] { zeros<std::int64_t>({1}).requires_grad(true); }, {"int64_t", "cast<float>"});
}

TEST_CASE("NoGrad builds no graph, and nests") {
  const Reals x = leaf({1});
  {
    const NoGrad outer;
    {
      const NoGrad inner;
    }
    CHECK_FALSE((x * 2).requires_grad());
  }
  CHECK((x * 2).requires_grad());
}

TEST_CASE("grad gives derivatives of any order, and leaves stored gradients alone") {
  const Reals x = leaf({2});
  Reals y = pow(x, 4);
  for (const double expected : {32, 48, 48, 24}) {
    y = grad(y, x, {.create_graph = true});
    check_values(y, {expected});
  }
  CHECK_FALSE(x.grad().has_value());
  CHECK_FALSE(grad(x * x, x).requires_grad());
}

TEST_CASE("grad takes several inputs, inner values and weights") {
  const Reals x = leaf({1, 2});
  const Reals inner = x * 3;
  const Reals unused = leaf({1});
  const Reals y = sum(inner * inner);
  const std::vector<Reals> all =
      grad(y, {x, inner, unused}, {.retain_graph = true, .allow_unused = true});
  check_values(all[0], {18, 36});
  check_values(all[1], {6, 12});
  CHECK_FALSE(all[2].defined());
  check_error([&] { grad(y, unused); }, {"input 0", "allow_unused"});
  check_error([&] { grad(y, x.detach()); }, {"requires_grad(true)"});
  check_values(grad(inner, x, reals({1, 10}).to(device())), {3, 30});
}

TEST_CASE("a lookup adds to the gradient so far, in place only if that is not shared") {
  const auto last_twice = [](const Reals& x) {
    return index_select(x, 0, tensor<std::int64_t>({1, 1}).to(device()));
  };
  const Reals seed = reals({1, 10}).to(device());
  for (const bool is_leaf : {true, false}) {
    for (const bool is_shared : {true, false}) {
      const Reals a = leaf({1, 2});
      const Reals b = leaf({3, 4});
      const Reals table = is_leaf ? a : a * 1;
      // The lookup comes first, so that its derivative runs last. A sum passes the seed itself on.
      const Reals found = last_twice(table);
      (found + (is_shared ? table + b : table * 1 + b)).backward(seed);
      check_grad(a, {1, 21});
      check_grad(b, {1, 10});
      check_values(seed, {1, 10});
    }
  }
}

TEST_CASE("a lookup's gradient rounds alike whether or not the gradient so far is shared") {
  const auto gradient = [](bool is_shared) {
    const Reals x = leaf({1, 2});
    // Each of the two terms is half of the gap above 1, so the order of the additions shows.
    const Reals found = index_select(x, 0, zeros<std::int64_t>({2}, device())) * 0x1p-53;
    const Reals seed = ones_like(x);
    (found + (is_shared ? x : x * 1)).backward(seed);
    return x.grad()->to_vector();
  };
  CHECK(gradient(true) == gradient(false));
}

TEST_CASE("backward frees what was saved, and dropping the result frees the rest") {
  const Reals x = ones<double>({1000}, device()).requires_grad(true);
  sum(x).backward();
  const std::size_t before = memory_stats(device()).allocated_bytes;
  static_cast<void>(sum(tanh(exp(x))));
  CHECK(memory_stats(device()).allocated_bytes == before);
  const Reals y = sum(tanh(exp(x)));
  CHECK(memory_stats(device()).allocated_bytes >= before + 16000);
  y.backward();
  CHECK(memory_stats(device()).allocated_bytes < before + 8000);
}

}  // namespace lockstep::test::engine
