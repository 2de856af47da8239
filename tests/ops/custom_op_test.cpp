#include <tuple>

#include "ops/support.hpp"

namespace lockstep::test::ops::custom {

/// Stands for a user's kernel: the graph sees nothing of it.
Real raw_product(const Real& a, const Real& b) {
  Values values = a.to_vector();
  const Values factors = b.to_vector();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= factors[i];
  return reals(values, a.shape());
}

Real raw_square(const Real& x) { return raw_product(x, x); }

TEST_CASE("a custom operation with public operations in backward has second derivatives") {
  const auto product = custom_op(
      "product", &raw_product,
      [](const Real& g, const Real& a, const Real& b) { return std::tuple(g * b, g * a); });
  check_values(product(reals({2, 3}), reals({4, 5})), {2}, {8, 15});
  check_gradients([&](const Reals& in) { return product(in[0], in[1]); },
                  {scattered({3}), scattered({3}, 1)});

  const auto from_result = custom_op(
      "exponential", [](const Real& x) { return exp(x); },
      [](const Real& g, const Real&, const Real& y) { return g * y; });
  check_gradient(from_result, scattered({3}));
}

TEST_CASE("a custom backward that reads raw values gives first derivatives only") {
  const auto opaque = custom_op("opaque", &raw_square,
                                [](const Real& g, const Real& x) { return raw_product(g, x) * 2; });
  const auto half_opaque = custom_op("half_opaque", &raw_square, [](const Real& g, const Real& x) {
    return g * raw_product(x, x * 0 + 2);
  });
  CHECK(gradcheck(opaque, scattered({3})));

  const Real x = reals({1, 2}).requires_grad(true);
  const Real slope = grad(sum(opaque(x)), x, {.create_graph = true});
  check_values(slope, {2}, {2, 4});
  check_error([&] { sum(slope * x).backward(); },
              {"opaque", "second derivative", "lockstep's operations"});
  check_error([&] { sum(grad(sum(half_opaque(x) * x), x, {.create_graph = true})).backward(); },
              {"half_opaque", "second derivative"});
}

TEST_CASE("a custom backward may be another custom operation") {
  const auto product =
      custom_op("product", &raw_product,
                [](const Real& g, const Real& a, const Real& b) { return Reals{g * b, g * a}; });
  check_gradient(custom_op("square", &raw_square,
                           [=](const Real& g, const Real& x) { return product(g, x) * 2; }),
                 scattered({3}));
}

TEST_CASE("a custom operation may return its input, and take tensors without gradients") {
  const auto reversal = custom_op(
      "reversal", [](const Real& x, const Labels&) { return x; },
      [](const Real& g, const Real&, const Labels& by) {
        return std::pair(g * cast<double>(by), Real());
      });
  const Real x = reals({1, 2}).requires_grad(true);
  sum(reversal(x, labels({-1, -3})) + x).backward();
  check_values(*x.grad(), {2}, {0, -2});
}

TEST_CASE("a custom backward's mistakes are named") {
  const Real x = reals({1, 2}).requires_grad(true);
  const auto too_many =
      custom_op("too_many", &raw_square, [](const Real& g, const Real&) { return Reals{g, g}; });
  check_error([&] { sum(too_many(x)).backward(); }, {"too_many", "2 gradients for 1 inputs"});
  const auto summed =
      custom_op("summed", &raw_square, [](const Real& g, const Real&) { return sum(g); });
  check_error<ShapeError>([&] { sum(summed(x)).backward(); }, {"summed", "[]", "[2]"});
}

TEST_CASE("gradcheck finds a wrong first or second derivative, and restores the input") {
  const Real x = reals({1, 2});
  const GradcheckResult first = gradcheck(
      custom_op("wrong", &raw_square, [](const Real& g, const Real& v) { return g * v * 3; }), x);
  CHECK_FALSE(first);
  CHECK(first.message.find("element 0 of input 0 is 3") != std::string::npos);

  const auto cut = custom_op("cut", &raw_square,
                             [](const Real& g, const Real& v) { return g * v.detach() * 2; });
  CHECK(gradcheck(cut, x));
  CHECK(gradcheck(cut, x, {.order = 2}).message.find("second order") != std::string::npos);
  CHECK_FALSE(gradcheck([](const Real& v) { return v.detach() * 2; }, x));
  CHECK_FALSE(gradcheck([](const Real& v) { return sqrt(-v); }, x));
  check_values(x, {2}, {1, 2}, 0);
}

TEST_CASE("gradcheck reaches parameters that the function holds itself") {
  const Parameter<double> w(scattered({2}));
  CHECK(gradcheck([&](const Real&) { return tanh(w * w); }, w, {.order = 2}));
  CHECK(gradcheck([](const Real& a, const Real& b) { return a / b; }, w, scattered({2}, 1)));
  CHECK(gradcheck([](const Real& a, const Real& b, const Real& c) { return linear(a, b, c); }, w,
                  scattered({2, 2}), scattered({2})));
  CHECK_FALSE(w.grad().has_value());
}

}  // namespace lockstep::test::ops::custom
