#include "ops/support.hpp"

namespace lockstep::test::ops::products {

TEST_CASE("matmul takes vectors, matrices and batches") {
  const Real a = counting({2, 3});
  const Real v = reals({1, 0, 2});
  check_values(matmul(a, counting({3, 2})), {2, 2}, {10, 13, 28, 40});
  check_values(matmul(a, v), {2}, {4, 13});
  check_values(matmul(v, transpose(a, 0, 1)), {2}, {4, 13});
  check_values(matmul(v, v), {}, {5});
  check_values(matmul(counting({2, 1, 3}), v), {2, 1}, {4, 13});
  check_values(matmul(v, counting({2, 3, 1})), {2, 1}, {4, 13});
  check_values(matmul(counting({2, 1, 1, 2}), counting({3, 2, 1})), {2, 3, 1, 1},
               {1, 3, 5, 3, 13, 23});
  check_values(matmul(scattered({2, 0}), scattered({0, 1})), {2, 1}, {0, 0});
}

TEST_CASE("matmul equals a sum of products in every layout") {
  const auto layouts = [](const Real& x) {
    return Reals{x, strided(x), transpose(transpose(x, 1, 2).contiguous(), 1, 2),
                 narrow(cat({x, x}, 2), 2, 0, x.size(2)), expand(narrow(x, 1, 0, 1), x.shape())};
  };
  for (const Shape& sizes : {Shape{2, 3, 2}, Shape{1, 3, 1}, Shape{2, 1, 3}, Shape{1, 1, 1}}) {
    for (const Real& a : layouts(scattered({2, sizes[0], sizes[1]}))) {
      for (const Real& b : layouts(scattered({2, sizes[1], sizes[2]}, 1))) {
        const Real expected = sum(unsqueeze(a, 3) * unsqueeze(b, 1), 2);
        check_values(matmul(a, b), expected.shape(), expected.to_vector());
      }
    }
  }
}

TEST_CASE("matmul passes gradcheck") {
  const Shape pairs[][2] = {{{2, 3}, {3, 2}},          {{3}, {3}},          {{2, 2, 2}, {2}},
                            {{2}, {2, 2, 1}},          {{2, 1, 2}, {2, 2}}, {{1, 2}, {2, 2, 2}},
                            {{2, 1, 1, 2}, {2, 2, 1}}, {{0, 2}, {2, 2}},    {{2, 0}, {0, 2}}};
  for (const auto& [a, b] : pairs) {
    INFO(a, " times ", b);
    check_gradients([](const Reals& in) { return matmul(in[0], in[1]); },
                    {scattered(a), scattered(b, 1)});
  }
}

TEST_CASE("linear adds its bias to the product with the transposed weight") {
  const Real weight = counting({2, 3});
  check_values(linear(reals({1, 0, 2}), weight, reals({10, 20})), {2}, {14, 33});
  check_values(linear(reals({1, 0, 2, 0, 1, 0}, {2, 1, 3}), weight), {2, 1, 2}, {4, 13, 1, 4});
  check_values(linear(scattered({1, 0}), scattered({2, 0}), reals({10, 20})), {1, 2}, {10, 20});
}

TEST_CASE("linear passes gradcheck, also with its ReLU") {
  for (const Shape& shape : {Shape{2, 3}, Shape{3}, Shape{2, 1, 3}, Shape{0, 3}}) {
    const Reals inputs{scattered(shape), scattered({2, 3}, 1), scattered({2}, 2)};
    check_gradients([](const Reals& in) { return linear(in[0], in[1], in[2]); }, inputs);
    check_gradients(
        [](const Reals& in) {
          return detail::typed<double>(
              detail::linear(detail::var(in[0]), detail::var(in[1]), detail::var(in[2]), true));
        },
        inputs);
  }
}

TEST_CASE("the gradients of bfloat16 weights are summed in float") {
  const Parameter weight(ones<bfloat16>({1, 1}, device()));
  const Parameter bias(ones<bfloat16>({1}, device()));
  const Parameter scale(ones<bfloat16>({1}, device()));
  sum(linear(ones<bfloat16>({257, 1}, device()), weight, bias) * scale).backward();
  check_values(*weight.grad(), {1, 1}, {257});
  check_values(*bias.grad(), {1}, {257});
  check_values(*scale.grad(), {1}, {514});
}

TEST_CASE("products name shapes and devices that do not fit") {
  const Real x = counting({2, 3});
  check_error<ShapeError>([&] { matmul(x, x); }, {"matmul", "3 columns", "2 rows"});
  check_error<ShapeError>([&] { matmul(x, sum(x)); }, {"matmul", "scalar"});
  check_error<ShapeError>([] { matmul(counting({2, 1, 1}), counting({3, 1, 1})); },
                          {"matmul", "[2]", "[3]"});
  check_error<ShapeError>([&] { linear(x, counting({3, 2})); }, {"linear", "[2, 3]", "[3, 2]"});
  check_error<ShapeError>([&] { linear(x, x, counting({3})); }, {"bias", "must be [2]"});
  check_error<DeviceError>([&] { linear(x, x.to(other_device())); },
                           {"linear", "input is on", "weight is on"});
}

}  // namespace lockstep::test::ops::products
