#include "ops/support.hpp"

namespace lockstep::test::ops::reductions {

TEST_CASE("sums and means run over any dimensions") {
  const Real x = counting({2, 3, 2});
  check_values(sum(x), {}, {66});
  check_values(sum(x, 0), {3, 2}, {6, 8, 10, 12, 14, 16});
  check_values(sum(x, {0, -1}, true), {1, 3, 1}, {14, 22, 30});
  check_values(mean(x, {1}), {2, 2}, {2, 3, 8, 9});
  check_values(mean(reals({4}, {}), 0), {}, {4});
  check_values(sum(scattered({0, 2}), 0), {2}, {0, 0});
  check_values(mean(scattered({0, 2})), {}, {not_a_number});
  CHECK(sum(x > 3).item() == 8);
  CHECK(sum(full<std::uint8_t>({3}, 200, device())).item() == 600);
  check_values(mean(full<bfloat16>({1001}, 3, device())), {}, {3});
}

TEST_CASE("variances and norms have the values of their formulas") {
  const Real x = reals({1, 2, 6, 3, 0, -4}, {2, 3});
  check_values(var(x, 1), {2}, {7, 37.0 / 3});
  check_values(var(x + 1e9, 0, 0, true), {1, 3}, {1, 1, 25});
  check_values(stddev(x, 0, 0), {3}, {1, 1, 5});
  check_values(var(reals({1})), {}, {not_a_number});
  check_values(norm(x), {}, {std::sqrt(66.0)});
  check_values(norm(x, 1, 1), {2}, {9, 7});
  check_values(norm(x, 3, 1, true), {2, 1}, {std::cbrt(225.0), std::cbrt(91.0)});
  check_values(norm(x, 0, 1), {2}, {3, 2});
  check_values(norm(x, infinity, 1), {2}, {6, 4});
  check_values(norm(x, -infinity, 1), {2}, {1, 0});
}

TEST_CASE("the gradient of a norm at zero is zero") {
  check_values(
      gradient_of([](const Real& x) { return norm(x, 2, 1); }, reals({0, 0, 3, 4}, {2, 2})), {2, 2},
      {0, 0, 0.6, 0.8});
  check_values(gradient_of([](const Real& x) { return norm(x, 0.5); }, reals({0, 4})), {2}, {0, 1});
  check_values(gradient_of([](const Real& x) { return stddev(x); }, reals({2, 2})), {2}, {0, 0});
}

TEST_CASE("extrema find values and the first of equal positions") {
  const Real x = reals({1, 5, 5, 7, 0, 0}, {2, 3});
  check_values(max(x), {}, {7});
  check_values(min(x), {}, {0});
  check_values(amax(x, 0), {3}, {7, 5, 5});
  check_values(amin(x, 1, true), {2, 1}, {1, 0});
  const auto [values, indices] = max(x, 1);
  check_values(values, {2}, {5, 7});
  check_values(indices, {2}, {1, 0});
  check_values(min(x, -1, true).indices, {2, 1}, {0, 1});
  check_values(argmax(x), {}, {3});
  check_values(argmax(transpose(x, 0, 1)), {}, {1});
  check_values(argmin(x, 0), {3}, {0, 1, 1});
  check_values(max(reals({4}, {}), 0).values, {}, {4});
  check_values(max(labels({3, 9, 2})), {}, {9});
  check_values(argmax(scattered({0, 3}), 1), {0}, {});
  check_values(min(reals({1, not_a_number}), 0).values, {}, {not_a_number});
  check_values(topk(x, 2).values, {2, 2}, {5, 5, 7, 0});
  check_values(topk(x, 2, 1, false).indices, {2, 2}, {0, 1, 1, 2});
  check_values(topk(x, 0).values, {2, 0}, {});
}

TEST_CASE("equal extremes share the gradient, unless one is chosen by position") {
  const Real x = reals({5, 1, 5});
  check_values(gradient_of([](const Real& v) { return max(v); }, x), {3}, {0.5, 0, 0.5});
  check_values(gradient_of([](const Real& v) { return max(v, 0).values; }, x), {3}, {1, 0, 0});
}

TEST_CASE("softmax is stable along any dimension") {
  const Real x = log(reals({1, 3, 4, 4}, {2, 2}));
  check_values(softmax(x, 1), {2, 2}, {0.25, 0.75, 0.5, 0.5});
  check_values(softmax(x, 0), {2, 2}, {0.2, 3.0 / 7, 0.8, 4.0 / 7});
  check_values(log_softmax(reals({1000, 0, -infinity}), -1), {3}, {0, -1000, -infinity});
  check_values(softmax(reals({3}, {}), 0), {}, {1});
}

TEST_CASE("outside a replica the collectives are the plain ones") {
  const Real x = counting({2, 2});
  check_values(batch_sum(x), {}, {6});
  check_values(batch_sum(sum(x, 0), {}), {2}, {2, 4});
  check_values(batch_mean(x, {0}, true), {1, 2}, {1, 2});
  check_values(all_gather(local(along(1, whole(x)))), {2, 2}, {0, 1, 2, 3});
  CHECK(batch_offset() == 0);
  check_error([] { batch_size(); }, {"batch_size", "module(x)"});
}

TEST_CASE("reductions pass gradcheck") {
  using Function = Real (*)(const Real&);
  const Function functions[] = {
      [](const Real& x) { return square(sum(x)); },
      [](const Real& x) { return square(sum(x, {0, 2})); },
      [](const Real& x) { return square(mean(x, 1, true)); },
      [](const Real& x) { return square(mean(x, -1)); },
      [](const Real& x) { return square(batch_sum(x, 0)) * batch_mean(x); },
      [](const Real& x) { return var(x, 2) + stddev(x, -1, 0); },
      [](const Real& x) {
        return norm(x, 2, 2) + norm(x, 1, 2) + norm(x, 2.5, 2) + norm(x, 0.5, 2);
      },
      [](const Real& x) { return square(norm(x, infinity, 2)); },
      [](const Real& x) { return amax(x, {1, 2}) * amin(x, {1, 2}); },
      [](const Real& x) { return max(x, 2).values * min(x, 2).values; },
      [](const Real& x) { return square(topk(x, 2).values); },
      [](const Real& x) { return softmax(x, 0) + softmax(x, 2); },
      [](const Real& x) { return log_softmax(x, 1) + log_softmax(x, -1); }};
  for (const Function& f : functions) {
    INFO("function ", &f - functions);
    for (const Shape& shape : {Shape{2, 2, 2}, Shape{1, 1, 3}}) check_gradient(f, scattered(shape));
    const Real none = scattered({0, 2, 2}).requires_grad(true);
    CHECK(grad(sum(f(none)), none).shape() == none.shape());
  }
  check_gradient([](const Real& x) { return max(x) * min(x); }, scattered({2, 2}));
}

TEST_CASE("reductions name a bad dimension") {
  const Real x = scattered({2, 0});
  check_error<ShapeError>([&] { sum(x, 2); }, {"sum", "dimension 2", "-2 to 1"});
  check_error<ShapeError>([&] { mean(x, {1, -1}); }, {"mean", "twice"});
  check_error<ShapeError>([&] { max(x); }, {"max", "no elements", "[2, 0]"});
  check_error<ShapeError>([&] { argmin(x, 1); }, {"argmin", "no elements"});
  check_error<ShapeError>([&] { topk(x, 3, 0); }, {"topk", "k is 3", "0 to 2"});
  check_error<ShapeError>([&] { softmax(x, 5); }, {"softmax", "dimension 5"});
}

TEST_CASE("logsumexp neither overflows nor makes NaN of infinities") {
  const Real x = reals({1000, 1000, -infinity, 3, -infinity, -infinity, infinity, 0}, {4, 2});
  check_values(logsumexp(x, 1), 4, {1000 + std::log(2.0), 3, -infinity, infinity});
  check_values(logsumexp(reals({}, {2, 0}), 1, true), {2, 1}, {-infinity, -infinity});
  check_gradient([](const Real& in) { return logsumexp(in, {0, 2}); }, scattered({2, 3, 2}));
}

}  // namespace lockstep::test::ops::reductions
