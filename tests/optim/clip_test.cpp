#include <limits>

#include "parallel/models.hpp"

namespace lockstep::test::clipping {

/// Returns a parameter with this gradient.
Parameter<float> with_gradient(const std::vector<double>& gradient) {
  const Parameter<float> w = zeros<float>(gradient.size(), device());
  sum(w * cast<float>(reals(gradient).to(device()))).backward();
  return w;
}

TEST_CASE("clipping takes gradients whose squares overflow or vanish in float") {
  for (const double size : {0x1p100, 0x1p-100}) {
    const Parameter<float> a = with_gradient({3 * size});
    const Parameter<float> b = with_gradient({0, -4 * size});
    CHECK(clip_grad_norm({a, b, a}, 1).item() == 5 * size);
    const double unit = size > 1 ? 0.2 : size;
    check_values(cast<double>(*a.grad()) / unit, {3}, 1e-6);
    check_values(cast<double>(*b.grad()) / unit, {0, -4}, 1e-6);
  }
}

TEST_CASE("clipping passes an infinity or a NaN on as PyTorch does") {
  const Parameter<float> finite = with_gradient({2});
  const Parameter<float> wild = with_gradient({std::numeric_limits<double>::infinity()});
  CHECK(std::isinf(clip_grad_norm({finite, wild}, 1).item()));
  CHECK(finite.grad()->item() == 0);
  CHECK(std::isnan(wild.grad()->item()));
  CHECK(std::isnan(clip_grad_norm({finite, wild}, 1).item()));
  CHECK(std::isnan(finite.grad()->item()));
}

TEST_CASE("clipping leaves the same bits on all replicas, and the values of its formula") {
  DataParallel net = wrapped(SmallConvNet{}, 3);
  net.run(classification_loss, randn<double>({7, 1, 4, 4}), three_classes(7)).backward();
  std::vector<Reals> before;
  double square_sum = 0;
  for (const Reals& w : net.parameters()) {
    before.push_back(clone(*w.grad()));
    square_sum += sum(square(before.back())).item();
  }
  const double norm = clip_grad_norm(net.parameters(), 0.01);
  CHECK(norm == doctest::Approx(std::sqrt(square_sum)).epsilon(1e-13));
  for (std::size_t rank = 0; rank < 3; ++rank) {
    const auto own = net.replica(rank).parameters();
    for (std::size_t i = 0; i < own.size(); ++i) {
      check_same(*own[i].grad(), before[i] * (0.01 / (norm + 1e-6)), 0);
    }
  }
}

}  // namespace lockstep::test::clipping
