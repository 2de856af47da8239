#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "ops/support.hpp"

namespace lockstep::test::ops::special_values {

using Floats = Tensor<float>;

template <class T = float>
Tensor<T> of(const Values& values, const Shape& shape) {
  return cast<T>(reals(values, shape));
}
template <class T = float>
Tensor<T> of(const Values& values) {
  return of<T>(values, values.size());
}

Floats float_gradient(const std::function<Floats(const Floats&)>& f, const Floats& at) {
  const Floats x = at.detach().requires_grad(true);
  return grad(sum(f(x)), x);
}

/// Compares in units of `size`, so that the tolerance suits very large and very small values.
void check_in_units(const Floats& x, double size, const Values& expected) {
  check_values(cast<double>(x) / size, x.shape(), expected, 1e-5);
}

template <class T>
void check_stays_finite(double number) {
  const double limit = std::numeric_limits<T>::max();
  const Tensor<T> x = of<T>({1, -infinity});
  const Tensor<bool> first = x > 0;
  check_values(masked_fill(x, first, -number), 2, {-limit, -infinity});
  check_values(masked_fill(x, first, -infinity), 2, {-infinity, -infinity});
  check_values(where(first, x, number), 2, {1, limit});
  check_values(clamp(x, -number, number), 2, {1, -limit});
  check_values(maximum(x, -number), 2, {1, -limit});
  check_values(minimum(number, -x), 2, {-1, limit});
  check_values(full<T>(1, -number, device()), 1, {-limit});
  check_values(full_like(x, number), 2, {limit, limit});
  check_values(clone(x).fill_(-number), 2, {-limit, -limit});
  check_values(pad(x, {1, 0}, "constant", -number), 3, {-limit, 1, -infinity});
  check_values(softmax(masked_fill(x, x == x, -number), 0), 2, {0.5, 0.5});
}

TEST_CASE("a finite number that is stored in a tensor stays finite") {
  check_stays_finite<bfloat16>(std::numeric_limits<float>::max());
  check_stays_finite<bfloat16>(std::numeric_limits<double>::max());
  check_stays_finite<float>(std::numeric_limits<double>::max());
}

TEST_CASE("an additive mask of the lowest float stays finite in bfloat16") {
  constexpr float lowest = std::numeric_limits<float>::lowest();
  const double limit = std::numeric_limits<bfloat16>::max();
  check_values(of<bfloat16>({0, 1}) * lowest, 2, {0, -limit});
  check_values(of<bfloat16>({3}) + lowest, 1, {-limit});
  check_values(of<bfloat16>({2}) * lowest, 1, {-infinity});
}

TEST_CASE("uniform numbers in bfloat16 are those of float, rounded within their interval") {
  constexpr int count = 20000;
  manual_seed(3);
  const Values fine = cast<double>(rand<float>(count, device())).to_vector();
  manual_seed(3);
  const Values coarse = cast<double>(rand<bfloat16>(count, device())).to_vector();
  Values expected;
  for (const double u : fine) expected.push_back(std::min<double>(bfloat16(float(u)), 1 - 0x1p-8));
  CHECK(coarse == expected);
  // Two are expected, and eight bits would give 78.
  CHECK(std::ranges::count_if(coarse, [](double u) { return u < 1e-4; }) < 12);

  // Near these bounds, bfloat16 has the multiples of 2^-7.
  for (const double sign : {1, -1}) {
    const Tensor<bfloat16> x = zeros<bfloat16>(2000, device());
    nn::init::uniform_(x, std::min(1.001 * sign, 1.1 * sign), std::max(1.001 * sign, 1.1 * sign));
    check_values(amin(abs(x)), {}, {1 + 0x1p-7});
    check_values(amax(abs(x)), {}, {1 + 12 * 0x1p-7});
  }
  check_values(nn::init::uniform_(zeros<bfloat16>(1, device()), 2, 2), 1, {2});
}

template <class T>
void check_constant(double value) {
  INFO(value);
  const Tensor<T> x = full<T>({2, 100}, value, device());
  const Values nothing(200, 0);
  check_values(layer_norm(x, {100}), x.shape(), nothing, 0);
  check_values(group_norm(x, 4), x.shape(), nothing, 0);
  check_values(batch_norm(transpose(x, 0, 1), {}, {}, {}, {}, true), {100, 2}, nothing, 0);
  check_values(var(x, 1), 2, {0, 0}, 0);
  check_values(stddev(x), {}, {0}, 0);
}

TEST_CASE("a constant has no deviation from its mean") {
  for (const double value : {1000000.1, -123456789.0, 0.1, 1e-30, 1.1e30, -3.3e38}) {
    check_constant<float>(value);
    check_constant<bfloat16>(value);
    check_constant<double>(value);
  }
  check_constant<double>(1.1e308);
}

TEST_CASE("norms keep small deviations from a large mean, and their gradients") {
  const Floats small = of({0, 0.0625, 0.25, 0.0625, 0.5, 0}, {1, 6});
  const Floats weights = of({1, -2, 3, 0.5, 2, -1});
  const std::function<Floats(const Floats&)> functions[] = {
      [&](const Floats& x) { return layer_norm(x, {6}) * weights; },
      [&](const Floats& x) { return group_norm(x, 2) * weights; },
      [](const Floats& x) { return var(x); }, [](const Floats& x) { return stddev(x); }};
  for (const auto& f : functions) {
    check_in_units(f(small + 1e6), 1, cast<double>(f(small)).to_vector());
    check_in_units(float_gradient(f, small + 1e6), 1,
                   cast<double>(float_gradient(f, small)).to_vector());
  }
}

TEST_CASE("a constant channel has the same gradient with and without create_graph") {
  const Floats x = full<float>({100, 1}, 1000000.1, device()).requires_grad(true);
  const Floats weights = reshape(arange<float>(100, device()), {100, 1});
  Values expected;
  for (int i = 0; i < 100; ++i) expected.push_back(i - 49.5);
  for (const bool create_graph : {false, true}) {
    const Floats loss = sum(batch_norm(x, {}, {}, {}, {}, true) * weights);
    check_in_units(grad(loss, x, {.create_graph = create_graph}), 1 / std::sqrt(1e-5), expected);
  }
}

TEST_CASE("deviations and norms survive squares that overflow or vanish") {
  const double root_two = std::sqrt(2.0);
  for (const double size : {1e20, 5e37, 1e-25, 1e-37}) {
    INFO(size);
    const Floats pair = of({size, -size});
    const Floats sides = of({3 * size, -4 * size});
    check_in_units(stddev(pair), size, {root_two});
    check_in_units(norm(sides), size, {5});
    check_in_units(norm(sides, 3), size, {std::cbrt(91.0)});
    check_in_units(norm(sides, -2), size, {2.4});
    check_in_units(layer_norm(pair, {2}, {}, {}, 0), 1, {1, -1});
    check_in_units(float_gradient([](const Floats& x) { return stddev(x); }, pair), 1,
                   {1 / root_two, -1 / root_two});
    check_in_units(float_gradient([](const Floats& x) { return norm(x); }, sides), 1, {0.6, -0.8});
  }
  check_in_units(stddev(of({3e38, -3e38}), {}, 0), 3e38, {1});
  check_in_units(norm(of({3, 3}), 100), 3, {std::pow(2, 0.01)});
  check_in_units(var(of({1e19, -1e19, 1e19, -1e19})), 1e38, {4.0 / 3});
  check_in_units(float_gradient([](const Floats& x) { return var(x); }, of({1e30, -1e30})), 1e30,
                 {2, -2});
  check_in_units(layer_norm(of({1e-25, -1e-25}), {2}, {}, {}, 0.25), 1e-25, {2, -2});
  check_values(stddev(reals({1e200, -1e200})) / 1e200, {}, {root_two});
  check_values(cast<double>(stddev(of<bfloat16>({0x1p70, -0x1p70}), {}, 0)), {}, {0x1p70});
}

TEST_CASE("rescaled values keep their second derivatives") {
  const Real x = scattered({2, 3});
  check_gradient([](const Real& v) { return stddev(v * 1e200, 1) / 1e200; }, x);
  check_gradient([](const Real& v) { return norm(v * 1e140, 2, 1) / 1e140; }, x);
  check_gradient([](const Real& v) { return var(v * 1e100, 1) / 1e200; }, x);
  check_gradient([](const Real& v) { return layer_norm(v * 1e140, {3}); }, x);
}

TEST_CASE("an infinite logit costs nothing where it has no weight") {
  const Real logits = reals({-infinity, infinity, -infinity, infinity, not_a_number});
  const Real targets = reals({0, 1, 1, 0, 0});
  const auto loss = [&](const Real& x) {
    return binary_cross_entropy_with_logits(x, targets, {.reduction = Reduction::none});
  };
  check_values(loss(logits), 5, {0, 0, infinity, infinity, not_a_number});
  check_values(gradient_of(loss, logits), 5, {0, 0, -1, 1, not_a_number});
  const Real zero = reals({0});
  const Real masked = reals({-infinity});
  check_values(binary_cross_entropy_with_logits(masked, zero + 1, {.weight = zero}), {}, {0});
  check_values(binary_cross_entropy_with_logits(masked, zero + 1, {.pos_weight = zero}), {}, {0});

  const Real scores = reals({0, 0, -infinity}, {1, 3});
  const Real by_class = reals({1, 1, 0});
  const auto soft = [](const Real& x) { return cross_entropy(x, reals({1, 0, 0}, {1, 3})); };
  check_values(soft(scores), {}, {std::log(2.0)});
  check_values(gradient_of(soft, scores), {1, 3}, {-0.5, 0.5, 0});
  check_values(cross_entropy(scores, labels({0}), {.weight = by_class, .label_smoothing = 0.3}), {},
               {0.9 * std::log(2.0)});
  check_values(
      cross_entropy(scores, labels({2}), {.weight = by_class, .reduction = Reduction::sum}), {},
      {0});
  check_values(nll_loss(scores, labels({2}), {.weight = by_class, .reduction = Reduction::sum}), {},
               {0});
}

TEST_CASE("a masked row of logsumexp gets no gradient") {
  const Real x = reals({-infinity, -infinity, 0, 0}, {2, 2});
  const auto twice = [](const Real& v) { return logsumexp(logsumexp(v, 1)); };
  check_values(logsumexp(x, 1), 2, {-infinity, std::log(2.0)});
  check_values(gradient_of(twice, x), {2, 2}, {0, 0, 0.5, 0.5});
  check_values(gradient_of([](const Real& v) { return logsumexp(v, 1); }, x), {2, 2},
               {0, 0, 0.5, 0.5});
  check_values(logsumexp(reals({infinity, 1000})), {}, {infinity});
  check_values(gradient_of([](const Real& v) { return logsumexp(v); }, reals({infinity, 1000})), 2,
               {not_a_number, 0});
}

TEST_CASE("gradients at NaN, infinity and the limits are PyTorch's") {
  const Real x = reals({not_a_number, infinity, -infinity, 1});
  check_values(gradient_of([](const Real& v) { return clamp(v, -1, 1); }, x), 4, {0, 0, 0, 1});
  check_values(gradient_of([](const Real& v) { return clamp(v, 0); }, x), 4, {0, 1, 0, 1});
  check_values(gradient_of([](const Real& v) { return clamp(v, {}, 2); }, x), 4, {0, 0, 1, 1});
  CHECK(std::signbit(clamp(reals({-0.0}), 0).item()));
  const auto smooth = [](const Real& v) {
    return smooth_l1_loss(v, zeros_like(v), {.reduction = Reduction::sum, .beta = 2});
  };
  check_values(gradient_of(smooth, x), 4, {not_a_number, 1, -1, 0.5});
  check_values(gradient_of([](const Real& v) { return norm(v); }, reals({infinity, 1})), 2,
               {not_a_number, 0});
  check_values(gradient_of([](const Real& v) { return 0 / v; }, reals({1e-320})), 1, {0});
  check_values(
      gradient_of([](const Real& v) { return pow(v, reals({0})); }, reals({1e-320, not_a_number})),
      2, {0, 0});
  check_values(gradient_of([](const Real& v) { return gelu(v, "tanh"); }, reals({1e200, -1e200})),
               2, {1, 0});
  check_values(
      gradient_of([](const Real& v) { return mse_loss(v, zeros_like(v)); }, reals({1e308, 0})), 2,
      {1e308, 0});
}

TEST_CASE("batch norm refuses a momentum that gives no average") {
  for (const double momentum : {-0.1, 1.5, not_a_number, infinity}) {
    check_error([&] { nn::BatchNorm2d<float>(2, {.momentum = momentum}); },
                {"BatchNorm2d: momentum is", "from 0 to 1"});
    check_error(
        [&] { batch_norm(counting({2, 1}), reals({0}), reals({1}), {}, {}, true, momentum); },
        {"batch_norm: momentum is", "from 0 to 1"});
  }
  for (const double momentum : {0, 1}) {
    const Real running = reals({7});
    batch_norm(counting({2, 1}), running, reals({1}), {}, {}, true, momentum);
    check_values(running, 1, {momentum == 0 ? 7 : 0.5});
  }
}

}  // namespace lockstep::test::ops::special_values
