#include <algorithm>
#include <cstdint>
#include <numeric>

#include "ops/support.hpp"

namespace lockstep::test::ops::pooling {

using Index = std::int64_t;

/// The positions, along one side, that a window covers. Some may lie outside the image.
using Cover = std::function<std::vector<Index>(Index window, Index size, Index Pair::* side)>;

Cover sliding(Pair kernel, Pair stride, Pair padding, Pair dilation = 1) {
  return [=](Index window, Index /*size*/, Index Pair::* side) {
    std::vector<Index> positions;
    positions.reserve(kernel.*side);
    for (Index k = 0; k < kernel.*side; ++k) {
      positions.push_back(window * stride.*side - padding.*side + k * dilation.*side);
    }
    return positions;
  };
}

/// `reduce` gets each window's pixels, with zeros for those within `margin` of the image.
void check_pooled(const Real& found, const Real& x, Pair count, const Cover& cover, Pair margin,
                  double (*reduce)(const Values&)) {
  const Values pixels = x.to_vector();
  const Index height = x.size(2);
  const Index width = x.size(3);
  const Shape shape{x.size(0), x.size(1), count.height, count.width};
  Values expected;
  for (Index place = 0; place < shape.numel(); ++place) {
    const Index plane = place / shape.product(2, 4);
    Values window;
    for (const Index row : cover(place / count.width % count.height, height, &Pair::height)) {
      for (const Index column : cover(place % count.width, width, &Pair::width)) {
        const auto is_within = [&](Pair by) {
          return row >= -by.height && row < height + by.height && column >= -by.width &&
                 column < width + by.width;
        };
        if (!is_within(margin)) continue;
        window.push_back(is_within(0) ? pixels[(plane * height + row) * width + column] : 0);
      }
    }
    expected.push_back(reduce(window));
  }
  check_values(found, shape, expected);
}

double greatest(const Values& values) { return std::ranges::max(values); }
double total(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }
double average(const Values& values) { return total(values) / static_cast<double>(values.size()); }

TEST_CASE("max_pool2d matches plain loops") {
  const Real x = scattered({2, 3, 5, 7});
  check_pooled(max_pool2d(x, 2), x, {2, 3}, sliding(2, 2, 0), 0, greatest);
  check_pooled(max_pool2d(x, 3, 2, 1), x, {3, 4}, sliding(3, 2, 1), 0, greatest);
  check_pooled(max_pool2d(x, {2, 3}, {1, 2}, 0, 2), x, {3, 2}, sliding({2, 3}, {1, 2}, 0, 2), 0,
               greatest);
  check_pooled(max_pool2d(x, 2, 2, 0, 1, true), x, {3, 4}, sliding(2, 2, 0), 0, greatest);
  // A window that would start in the far padding is left out.
  check_pooled(max_pool2d(x, 2, 2, 1, 1, true), x, {3, 4}, sliding(2, 2, 1), 0, greatest);
  check_values(max_pool2d(counting({1, 17, 16}), {17, 16}), {1, 1, 1}, {271});
  check_values(max_pool2d(reals({1, not_a_number, 3, 2}, {1, 2, 2}), 2), {1, 1, 1}, {not_a_number});
  CHECK(max_pool2d(scattered({0, 3, 4, 4}), 2).shape() == Shape{0, 3, 2, 2});
}

TEST_CASE("avg_pool2d matches plain loops") {
  const Real x = scattered({2, 3, 5, 6});
  check_pooled(avg_pool2d(x, 2), x, {2, 3}, sliding(2, 2, 0), 0, average);
  check_pooled(avg_pool2d(x, 3, 2, 1), x, {3, 3}, sliding(3, 2, 1), 1, average);
  check_pooled(avg_pool2d(x, 3, 2, 1, true), x, {3, 4}, sliding(3, 2, 1), 1, average);
  check_pooled(avg_pool2d(x, 3, 2, 1, true, false), x, {3, 4}, sliding(3, 2, 1), 0, average);
  check_pooled(avg_pool2d(x, {1, 2}, 3, 0, false, true, 4) * 4, x, {2, 2}, sliding({1, 2}, 3, 0), 0,
               total);
  CHECK(avg_pool2d(scattered({0, 3, 4, 4}), 3, 1, 1).shape() == Shape{0, 3, 4, 4});
}

TEST_CASE("adaptive_avg_pool2d matches plain loops, and keeps an infinity in its own windows") {
  const Real x = scattered({2, 2, 5, 6});
  for (const Pair count : {Pair(1), Pair(5, 2), Pair(3, 4), Pair(7, 3)}) {
    const Cover cover = [count](Index window, Index size, Index Pair::* side) {
      const double step = static_cast<double>(size) / static_cast<double>(count.*side);
      const auto edge = [step](Index i) { return static_cast<double>(i) * step; };
      std::vector<Index> positions;
      for (auto i = static_cast<Index>(edge(window));
           static_cast<double>(i) < edge(window + 1) - 1e-9; ++i) {
        positions.push_back(i);
      }
      return positions;
    };
    check_pooled(adaptive_avg_pool2d(x, count), x, count, cover, 0, average);
  }
  check_values(adaptive_avg_pool2d(reals({1, 2, infinity, 4, 5}, {1, 1, 5}), {1, 3}), {1, 1, 3},
               {1.5, infinity, 4.5});
}

TEST_CASE("pooling has first and second derivatives") {
  const Real x = scattered({1, 2, 3, 3});
  check_gradient([](const Real& v) { return square(max_pool2d(v, 2, 1)); }, x);
  check_gradient([](const Real& v) { return avg_pool2d(v, 3, 2, 1, true, false); }, x);
  check_gradient([](const Real& v) { return avg_pool2d(v, 2); }, x);
  check_gradient([](const Real& v) { return adaptive_avg_pool2d(select(v, 0, 0), {2, 1}); }, x);
  check_gradient([](const Real& v) { return adaptive_avg_pool2d(v, 1); }, x);
}

TEST_CASE("pooling names what does not fit") {
  const Real x = scattered({1, 1, 4, 4});
  check_error<ShapeError>([&] { max_pool2d(x, 5); }, {"max_pool2d", "(5, 5)", "(4, 4)"});
  check_error<ShapeError>([&] { max_pool2d(x, 2, 2, 2); }, {"more than half"});
  check_error<ShapeError>([&] { avg_pool2d(x, 0); }, {"avg_pool2d", "kernel_size is 0"});
  check_error<ShapeError>([&] { avg_pool2d(flatten(x), 1); }, {"[16]", "height, width"});
  check_error([&] { avg_pool2d(x, 2, 2, 0, false, true, 0); }, {"divisor_override"});
  check_error<ShapeError>([&] { adaptive_avg_pool2d(narrow(x, 2, 0, 0), 1); }, {"no pixels"});
}

}  // namespace lockstep::test::ops::pooling
