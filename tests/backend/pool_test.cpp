#include <doctest.h>

#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::pool_test {

using namespace arrays;

struct Case {
  Shape x;
  Pair y;
  PoolGeometry g;
};

void check_pool(const Case& c, DType dtype, const Values& x, Index shift = 0) {
  const PoolGeometry& g = c.g;
  INFO(dtype, " ", c.x, " kernel ", g.kernel, " stride ", g.stride, " padding ", g.padding);
  const Shape y_shape{c.x[0], c.x[1], c.y.height, c.y.width};
  const Index taps = g.kernel.height * g.kernel.width;
  const Values dy = sample(y_shape, dtype, 2);
  const Values other = sample(c.x, dtype, 3);
  Values y;
  Values winners;
  Values selected;
  Values dx(x.size());
  for_each_element(y_shape, [&](Index i, const Shape& at) {
    Index best = -1;
    Index winner = 0;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index row =
          at[2] * g.stride.height - g.padding.height + tap / g.kernel.width * g.dilation.height;
      const Index column =
          at[3] * g.stride.width - g.padding.width + tap % g.kernel.width * g.dilation.width;
      if (row < 0 || row >= c.x[2] || column < 0 || column >= c.x[3]) continue;
      const Index place = ((at[0] * c.x[1] + at[1]) * c.x[2] + row) * c.x[3] + column;
      if (best < 0 || x[place] > x[best] || std::isnan(x[place])) best = place, winner = tap;
    }
    y.push_back(x[best]);
    winners.push_back(static_cast<double>(winner));
    selected.push_back(other[best]);
    dx[best] += dy[i];
  });

  const auto images = [&](const Values& values, const Shape& shape) {
    return input(values, shape, dtype, Layout::channels_last, shift);
  };
  const Array y_out = images({}, y_shape);
  const Array winners_out =
      output(y_shape, taps <= 256 ? DType::uint8 : DType::int64, Layout::channels_last, shift);
  queue().max_pool(y_out, winners_out, images(x, c.x), g);
  check_equal(y_out, y);
  check_equal(winners_out, winners);
  const Array dx_out = images({}, c.x);
  queue().max_pool_backward(dx_out, images(dy, y_shape), winners_out, g);
  check_close(dx_out, dx, is_reduced_precision(dtype) ? 0.01 : 1);
  queue().max_pool_select(y_out, images(other, c.x), winners_out, g);
  check_equal(y_out, selected);
}

const Case cases[] = {
    {{2, 16, 4, 6}, {2, 3}, {.kernel = 2, .stride = 2}},
    {{1, 37, 5, 5}, 2, {.kernel = 2, .stride = 2}},
    {{2, 3, 5, 5}, 3, {.kernel = 2, .stride = 2}},  // The last windows hang over.
    {{2, 19, 6, 7}, {3, 4}, {.kernel = 3, .stride = 2, .padding = 1}},
    {{1, 2, 7, 8}, {5, 3}, {{2, 3}, {1, 2}, {0, 1}, 2}},
    {{1, 2, 7, 7}, 2, {.kernel = 2, .stride = 4}},
    {{1, 2, 16, 17}, {1, 2}, {.kernel = 16}},
    {{1, 2, 17, 18}, {1, 2}, {.kernel = 17}},
    {{0, 3, 4, 4}, 2, {.kernel = 2, .stride = 2}},
};

LOCKSTEP_KERNEL_TEST("max pooling, its gradient and its selection match plain loops") {
  for (const Case& c : cases) {
    for (const DType dtype : real_types) check_pool(c, dtype, sample(c.x, dtype, 1));
    check_pool(c, DType::float32, sample(c.x, DType::float32, 1), 1);
  }
}

LOCKSTEP_KERNEL_TEST("the first maximum of a window wins, and padding never does") {
  for (const Case& c : cases) {
    check_pool(c, DType::float32, sample(c.x, DType::boolean, 1));
    check_pool(c, DType::float32, Values(c.x.numel(), -infinity));
  }
}

LOCKSTEP_KERNEL_TEST("NaN wins its window") {
  for (const Case& c : {cases[0], cases[1], cases[3], cases[7]}) {
    Values x = sample(c.x, DType::float32, 1);
    for (std::size_t i = 0; i < x.size(); i += 53) x[i] = nan;
    check_pool(c, DType::float32, x);
  }
}

}  // namespace lockstep::test::pool_test
