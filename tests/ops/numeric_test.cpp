#include <chrono>
#include <numbers>

#include "ops/support.hpp"

// Outside `lockstep`, as a user's program is.
namespace program_with_own_names {

using namespace lockstep;

template <class T>
int lerp(const Tensor<T>&, const Tensor<T>&, double) {
  return 1;
}
template <class T>
int flip(const Tensor<T>&, const Shape&) {
  return 2;
}
template <class T = float>
int eye(std::int64_t) {
  return 3;
}

}  // namespace program_with_own_names

TEST_CASE("operations yield to a user's functions, and to those on plain numbers") {
  using namespace lockstep;
  using namespace program_with_own_names;
  using namespace std::chrono;
  const Tensor<double> x;
  CHECK(lerp(x, x, 1) + flip(x, 0) + eye(2) == 6);
  CHECK(floor(2.5) + ceil(2.5) + round(2.5) + fmod(7, 4) + remainder(7, 4) + expm1(0) == 10);
  CHECK(floor<seconds>(milliseconds(1500)).count() == 1);
}

namespace lockstep::test::ops::numeric_test {

using X = const Real&;

TEST_CASE("rounding and remainders follow Python's rules") {
  const Real x = reals({-2.5, -0.25, 1.5, 7});
  check_values(stack({floor(x), ceil(x), round(x), round(x, 1), x % 2, fmod(x, -2)}), {6, 4},
               {-3,   -1,   1,   7, -2,  0,    2,   7, -2,   0,     2,   7,
                -2.5, -0.2, 1.5, 7, 1.5, 1.75, 1.5, 1, -0.5, -0.25, 1.5, 1});
  check_values(floor_divide(1, reals({0.1, -0.5, 0})), 3, {9, -2, infinity});
  const Labels n = labels({-7, 7, 7, INT64_MIN});
  const Labels divisors = labels({2, -2, 0, -1});
  check_values(cat({n % divisors, fmod(n, divisors), floor_divide(n, divisors)}), 12,
               {1, -1, 0, 0, -1, 1, 0, 0, -4, -4, 0, -0x1p63});
  // 2^40 is 1 more than a multiple of 3, and its quotient is too long for the vectorised form.
  check_values(cast<float>(reals({0x1p40, -5})) % 3, 2, {1, 1});
  check_error([&] { return n % 0; }, {"remainder", "divided by 0"});
}

TEST_CASE("predicates find what is not finite") {
  const Real x = reals({not_a_number, -infinity, 2, 0}, {2, 2});
  check_values(stack({isnan(x), isinf(x), isfinite(x)}), {3, 2, 2},
               {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1});
  check_values(nan_to_num(x, 5, {}, -9), {2, 2}, {5, -9, 2, 0});
  check_values(gradient_of([](X v) { return nan_to_num(v); }, x), {2, 2}, {0, 0, 1, 1});
  const Real none = counting({2, 0});
  check_values(cat({any(isnan(x), 0), all(x, 1), any(none, 1), all(none, 1)}), 8,
               {1, 0, 1, 0, 0, 0, 1, 1});
  CHECK(allclose(x, x + 1e-9, 1e-5, 1e-8, true));
  CHECK_FALSE(allclose(x, x));
  CHECK_FALSE(allclose(reals({1}), reals({infinity})));
}

TEST_CASE("running sums and products have exact gradients, also at zeros") {
  const Real x = reals({2, 0, 3, 0, 5, 0, 4, 5, 6}, {3, 3});
  check_values(cumsum(x > 0, 0), {3, 3}, {1, 0, 1, 1, 1, 1, 2, 2, 2});
  check_values(cumprod(x, 1), {3, 3}, {2, 0, 0, 0, 0, 0, 4, 20, 120});
  check_values(cat({prod(x, 1), prod(counting({1, 0}), 1)}), 4, {0, 0, 120, 1});
  check_values(gradient_of([](X v) { return prod(v, 1); }, x), {3, 3},
               {0, 6, 0, 0, 0, 0, 30, 24, 20});
  check_gradient([](X v) { return cumprod(v, 1) + cumsum(v, 0) * prod(v, 1); }, x);
  check_gradient([](X v) { return prod(v, {0, 2}); }, scattered({2, 2, 2}));
}

TEST_CASE("sort is stable, and puts NaN above all numbers") {
  check_values(argsort(reals({1, not_a_number, 0, 1, -0.0})), 5, {2, 4, 0, 3, 1});
  const Real digits = counting(40) % 4 - 2;
  const Labels order = sort(digits, 0, true).indices;
  check_values(narrow(order, 0, 8, 4), 4, {35, 39, 2, 6});
  check_values(narrow(order, 0, 28, 4), 4, {33, 37, 0, 4});
}

TEST_CASE("elements are moved, repeated and made") {
  const Real x = counting({2, 3});
  check_values(cat({flip(x, 1), roll(x, -1, 1), roll(x, 7)}), {6, 3},
               {2, 1, 0, 5, 4, 3, 1, 2, 0, 4, 5, 3, 5, 0, 1, 2, 3, 4});
  check_values(repeat(counting(2), {2, 2}), {2, 4}, {0, 1, 0, 1, 0, 1, 0, 1});
  check_values(repeat_interleave(x, labels({0, 2, 1}), 1), {2, 3}, {1, 1, 2, 4, 4, 5});
  check_values(cat({diag(x, 1), flatten(diag(reals({7}), -1))}), 6, {1, 5, 0, 0, 7, 0});
  check_values(eye<double>(2, 3, device()), {2, 3}, {1, 0, 0, 0, 1, 0});
  check_values(one_hot(labels({2, 0})), {2, 3}, {0, 0, 1, 1, 0, 0});
  check_values(linspace<double>(0.1, 0.7, 4, device()), 4, {0.1, 0.3, 0.5, 0.7});
  check_values(pad_sequence({reals({1}), reals({2, 3})}, true, 9, "left"), {2, 2}, {9, 1, 2, 3});
  check_values(einsum("ji,ki", x, x), {2, 2}, {5, 14, 14, 50});
  check_values(cosine_similarity(reals({3, 4, 0, 0}, {2, 2}), reals({1, 0})), 2, {0.6, 0});
  check_values(atan2(reals({1, 0}), reals({-1})), 2, {0.75 * std::numbers::pi, std::numbers::pi});
}

TEST_CASE("numeric operations pass the gradient check") {
  const auto all_of = [](const Reals& in) {
    const Real& a = in[0];
    const Real& b = in[1];
    Reals results{expm1(a) + atan2(a, b) + lerp(a, b, a) + lerp(a, b, 0.8) + nan_to_num(a),
                  (3 * a % b + fmod(3 * a, b)) * (floor(a) + ceil(b) + floor_divide(a, b)),
                  sort(a).values * flip(a, {0, 1}) * roll(a, {1, 1}, {0, 1}),
                  repeat(b, {2, 2}) * repeat_interleave(a, 2, 1),
                  mm(a, diag(b)) * outer(diag(a), b),
                  normalize(a, 3) * cosine_similarity(a, b),
                  pad_sequence({b, flatten(a)}),
                  einsum("ij,...j,ii->j", a, b, a)};
    for (Real& y : results) y = flatten(y);
    return cat(results);
  };
  check_gradients(all_of, {scattered({2, 2}), scattered(2, 3)});
}

TEST_CASE("numeric operations name the arguments that they refuse") {
  const Real x = counting({2, 3});
  check_error([&] { roll(x, {1, 2}, 0); }, {"roll", "[1, 2]", "a shift for each"});
  check_error([&] { flip(x, {0, -2}); }, {"flip", "twice"});
  check_error([&] { repeat(x, 2); }, {"repeat", "[2, 3]", "one for each dimension"});
  check_error([&] { repeat_interleave(x, labels({1, -4}), 0); }, {"repeat_interleave", "-4"});
  check_error([&] { one_hot(labels({3}), 3).to_vector(); }, {"one_hot", "index 3", "[0, 3)"});
  check_error([&] { bmm(x, x); }, {"bmm", "[2, 3]", "use matmul"});
  check_error([&] { pad_sequence({x, counting(2)}); }, {"pad_sequence", "tensor 1", "[2]"});
  check_error([&] { einsum("ij,jk", x, x); }, {"einsum", "operand 1", "a size of 3"});
  check_error([&] { einsum("i.j", x); }, {"stray '.'"});
  check_error([&] { einsum("ij->k", x); }, {"subscript 'k'"});
}

}  // namespace lockstep::test::ops::numeric_test
