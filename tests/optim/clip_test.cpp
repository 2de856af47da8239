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

TEST_CASE("the clipping kernels agree with their composed twin, in any type and layout") {
  for (const double max_norm : {0.5, 1e6}) {
    // The filter is channels-last, and the table takes more than one chunk.
    const Parameter<float> filter = permute(zeros<float>({2, 3, 3, 5}, device()), {0, 3, 1, 2});
    const Parameter<double> table = zeros<double>(detail::TensorList::chunk_size + 3, device());
    const Parameter<bfloat16> gain = zeros<bfloat16>(7, device());
    for (const Reals& w : std::vector<Reals>{cast<double>(filter), table, cast<double>(gain)}) {
      sum(w * randn_like(w)).backward();
    }
    const auto gradients = [&] {
      return cat(
          {cast<double>(flatten(*filter.grad())), *table.grad(), cast<double>(*gain.grad())});
    };
    const Reals before = gradients();
    const Reals norm = sqrt(sum(square(before)));
    check_same(clip_grad_norm({filter, table, gain}, max_norm).tensor(), norm);
    check_same(gradients(), before * minimum(max_norm / (norm + 1e-6), 1), max_norm < 1 ? 1e-8 : 0);
  }
}

TEST_CASE("clipping by value clamps the summed gradient on every replica") {
  DataParallel net = wrapped(nn::Linear<double>(3, 1), 2);
  sum(net(reals({2, -3, 9, -1, -3, -7.5}, {2, 3}))).backward();
  clip_grad_value(net.parameters(), 1.75);
  for (const std::size_t rank : {0, 1}) {
    check_grad(net.replica(rank).weight, {1, -1.75, 1.5});
    check_grad(net.replica(rank).bias, {1.75});
  }
  check_error([&] { clip_grad_value(net.parameters(), -1); }, {"clip_value is -1"});
}

}  // namespace lockstep::test::clipping
