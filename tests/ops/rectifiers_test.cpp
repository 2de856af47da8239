#include "ops/support.hpp"

namespace lockstep::test::ops::rectifiers {

TEST_CASE("the relatives of ReLU have the values of their formulas") {
  const Real x = reals({-4, -1.5, 0, 6}, {1, 4});
  check_values(elu(x, 2), {1, 4}, {2 * std::expm1(-4), 2 * std::expm1(-1.5), 0, 6});
  check_values(relu6(x + 3), {1, 4}, {0, 1.5, 3, 6});
  check_values(gradient_of([](const Real& v) { return relu6(v); }, reals({0, 1, 6})), {3},
               {0, 1, 0});
  check_values(hardsigmoid(x), {1, 4}, {0, 0.25, 0.5, 1});
  check_values(hardswish(x), {1, 4}, {0, -0.375, 0, 6});
  check_values(prelu(x, reals({1, 2, 3, 4})), {1, 4}, {-4, -3, 0, 6});
  check_values(nn::PReLU<double>().to(device())(x), {1, 4}, {-1, -0.375, 0, 6});
  check_values(logsigmoid(reals({0, -1000})), {2}, {-std::log(2), -1000});
  check_values(softplus(reals({0, 1.5}), 2, 2.5), {2}, {std::log(2) / 2, 1.5});
  check_values(glu(reals({3, 8, 0, std::log(3)})), {2}, {1.5, 6});
  check_error<ShapeError>([&] { glu(x, 0); }, {"glu", "[1, 4]", "even"});
  check_error<ShapeError>([&] { prelu(x, reals({1, 2})); }, {"prelu", "[2]", "4 channels"});
  check_error([&] { softplus(x, 0); }, {"softplus", "beta is 0"});
}

TEST_CASE("elu and softplus keep their relative accuracy in float") {
  const Real x = cast<double>(cast<float>(-exp(counting(40) * 0.6 - 20)));
  check_values(cast<double>(elu(cast<float>(x))) / elu(x), {40}, Values(40, 1), 2e-7);
  check_values(cast<double>(softplus(cast<float>(x))) / softplus(x), {40}, Values(40, 1), 2e-7);
}

TEST_CASE("the relatives of ReLU have first and second derivatives") {
  check_gradients(
      [](const Reals& in) {
        const Real x = in[0] * 4;
        return glu(elu(x, 0.7) + relu6(x) + hardsigmoid(x) + hardswish(x) + logsigmoid(x) +
                       softplus(x, 0.5, 3) + prelu(x, in[1]),
                   0);
      },
      {scattered({2, 3}), scattered({3}, 1)});
}

}  // namespace lockstep::test::ops::rectifiers
