#include <algorithm>
#include <cmath>
#include <numbers>

#include "sharding/support.hpp"

namespace lockstep::test::ops::sharding::draws {

using distributions::Beta;

Real as_real(const Labels& x) { return cast<double>(x); }
double share(const Tensor<bool>& x) { return mean(cast<double>(x)).item(); }

TEST_CASE("draws follow their distributions") {
  manual_seed(3);
  constexpr int n = 4000;  // A share's deviation is then below 0.008.
  const auto is_near = [](double found, double expected) {
    return std::fabs(found - expected) < 0.03;
  };
  const Labels dice = randint(-2, 2, {n}, device());
  CHECK((min(dice).item() == -2 && max(dice).item() == 1 && is_near(share(dice == 1), 0.25)));
  CHECK(is_near(mean(bernoulli(full<double>({n}, 0.2, device()))).item(), 0.2));
  CHECK(is_near(share(Beta<double>(2, 1).sample({n}, device()) < 0.5), 0.25));
  CHECK(is_near(share(Beta<double>(0.5, 0.5).sample({n}, device()) < 0.25), 1.0 / 3));
  const Labels chosen = multinomial(reals({0, 1, 0, 0, 0, 0, 0, 0, 3, 0}), n, true);
  CHECK((share(chosen == 1 || chosen == 8) == 1 && is_near(share(chosen == 8), 0.75)));
  const Labels pairs = multinomial(expand(reals({1, 0, 3}), {n / 4, 3}), 2);
  CHECK(
      (share(sum(pairs, 1) == 2) == 1 && std::fabs(share(select(pairs, 1, 0) == 2) - 0.75) < 0.06));
  Values order = as_real(randperm(9, device())).to_vector();
  CHECK_FALSE(std::ranges::is_sorted(order));
  std::ranges::sort(order);
  check_values(counting(9), 9, order);

  const Real tail = nn::init::trunc_normal_(empty<double>({n}, device()), 1, 2, 1, infinity);
  CHECK((min(tail).item() >= 1 && is_near(share(tail < 3), std::erf(1 / std::numbers::sqrt2))));
  const Real tall = nn::init::orthogonal_(empty<double>({5, 3, 1}, device()), 2);
  check_values(matmul(transpose(flatten(tall, 1), 0, 1), flatten(tall, 1)), {3, 3},
               {4, 0, 0, 0, 4, 0, 0, 0, 4});
}

TEST_CASE("draws refuse bad arguments") {
  check_error([] { randint(3, 3, {1}); }, {"randint: low is 3 and high is 3"});
  check_error([] { Beta<double>(0, 1).sample(); }, {"Beta: the concentrations are 0 and 1"});
  check_error([] { bernoulli(reals({0.5, 1.5})).to_vector(); }, {"bernoulli", "between 0 and 1"});
  check_error([] { multinomial(reals({1, -1}), 1).to_vector(); }, {"multinomial", "not negative"});
  check_error([] { multinomial(reals({1, 0}), 2).to_vector(); }, {"one for each sample"});
  check_error([] { multinomial(reals({1, 1}), 3); }, {"num_samples is 3 for 2 categories"});
  check_error([] { nn::init::trunc_normal_(reals({1}), 0, 1, 7, 8); }, {"bounds 7 and 8"});
  check_error([] { nn::init::orthogonal_(reals({1})); }, {"orthogonal_", "[1]"});
  check_refused([](N, X x) { return as_real(multinomial(exp(sum(x, {1, 2})), 1)); }, "all_gather");
  check_says([](N, X x) { return sum(x, {1, 2}) + as_real(randint(9, {x.size(0)})); },
             "randint_rows");
}

TEST_CASE("mixup, CutMix and a diffusion model's time steps are one device's") {
  check_like_one_device([](N, X x) {
    const Real lambda = Beta<double>(0.4, 0.4).sample({}, x.device());
    const Real each = Beta<double>(2, 2).sample_rows(x, {1, 1});
    return lambda * x + each * index_select(all_gather(x), 0, randperm_rows(x));
  });
  check_like_one_device([](N, X x) {
    const double side = std::sqrt(1 - Beta<double>(1, 1).sample({}, "cpu").item());
    const auto span = [&](std::int64_t n) {
      return abs(whole(arange<double>(n, x.device())) - randint<double>(n, {}, x.device())) <
             side * n / 2;
    };
    const auto box = unsqueeze(span(2), 1) && span(3);
    const Real mixed = where(box, index_select(all_gather(x), 0, randperm_rows(x)), x);
    return mixed * mean(cast<double>(box)) + rand_like(whole(zeros_beside(x)));
  });
  check_like_one_device([](N, X x) {
    const Real signal = tensor<double>({0.9, 0.7, 0.5, 0.3, 0.1}, x.device());
    const Real kept = reshape(index_select(signal, 0, randint_rows(x, 0, 5)), {x.size(0), 1, 1});
    return sqrt(kept) * x + sqrt(1 - kept) * randn_like(x);
  });
}

TEST_CASE("a permutation of two joined views is one device's") {
  check_like_one_device([](N, X x) {
    const Real both = cat({x, x * 2}, 0);
    return all_gather(index_select(all_gather(both), 0, randperm_rows(both)));
  });
}

}  // namespace lockstep::test::ops::sharding::draws
