#include <doctest.h>

#include <algorithm>
#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::conv_test {

using namespace arrays;

struct Case {
  Shape x;
  Shape weight;
  ConvGeometry g{};

  Shape y() const {
    const auto size = [](Index in, Index kernel, Index stride, Index padding, Index dilation) {
      return (in + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
    };
    return {x[0], weight[0],
            size(x[2], weight[2], g.stride.height, g.padding.height, g.dilation.height),
            size(x[3], weight[3], g.stride.width, g.padding.width, g.dilation.width)};
  }

  /// Calls `visit(y's element, x's, the weight's)` for each product that the convolution sums.
  template <class Visit>
  void for_each_product(const Visit& visit) const {
    const Index channels = weight[1];
    const Index x_step = x[2] * x[3];
    const Index weight_step = weight[2] * weight[3];
    for_each_element(y(), [&](Index i, const Shape& at) {
      const Index first_channel = at[0] * x[1] + at[1] / (weight[0] / g.groups) * channels;
      for (Index tap = 0; tap < weight_step; ++tap) {
        const Index row =
            at[2] * g.stride.height - g.padding.height + tap / weight[3] * g.dilation.height;
        const Index column =
            at[3] * g.stride.width - g.padding.width + tap % weight[3] * g.dilation.width;
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
        const Index in_x = first_channel * x_step + row * x[3] + column;
        const Index in_weight = at[1] * channels * weight_step + tap;
        for (Index c = 0; c < channels; ++c) {
          visit(i, in_x + c * x_step, in_weight + c * weight_step);
        }
      }
    });
  }
};

/// The size of a typical sum, which is what cancels in a small one.
double spread(const Values& sums) {
  double squares = 0;
  for (const double sum : sums) squares += sum * sum;
  return std::sqrt(squares / static_cast<double>(sums.size() + 1));
}

void check_conv(const Case& c, DType dtype, Index shift = 0) {
  INFO(dtype, " ", c.x, " * ", c.weight, " stride ", c.g.stride, " padding ", c.g.padding,
       " dilation ", c.g.dilation, " groups ", c.g.groups, " shift ", shift);
  const Values x = sample(c.x, dtype, 1);
  const Values weight = sample(c.weight, dtype, 2);
  const Values dy = sample(c.y(), dtype, 3);
  const Values bias = sample(c.weight[0], dtype, 4);
  Values y(dy.size());
  Values dx(x.size());
  Values dweight(weight.size());
  c.for_each_product([&](Index in_y, Index in_x, Index in_weight) {
    y[in_y] += x[in_x] * weight[in_weight];
    dx[in_x] += dy[in_y] * weight[in_weight];
    dweight[in_weight] += dy[in_y] * x[in_x];
  });
  const auto images = [&](const Values& values, const Shape& shape) {
    return input(values, shape, dtype, Layout::channels_last, shift);
  };
  const auto check_sums = [&](const Array& actual, const Values& expected) {
    check_close(actual, expected, spread(expected) * (is_reduced_precision(dtype) ? 0.5 : 4));
  };
  const Array x_in = images(x, c.x);
  const Array weight_in = images(weight, c.weight);
  const Array dy_in = images(dy, c.y());

  const Array y_out = images({}, c.y());
  queue().conv_forward(y_out, x_in, weight_in, c.g, {});
  check_sums(y_out, y);
  const Array dx_out = images({}, c.x);
  queue().conv_backward_data(dx_out, dy_in, weight_in, c.g);
  check_sums(dx_out, dx);
  const Array dweight_out = images({}, c.weight);
  queue().conv_backward_filter(dweight_out, dy_in, x_in, c.g);
  check_sums(dweight_out, dweight);

  const Array bias_in = input(bias, c.weight[0], dtype, Layout::row_major, shift);
  for_each_element(c.y(), [&](Index i, const Shape& at) { y[i] += bias[at[1]]; });
  queue().conv_forward(y_out, x_in, weight_in, c.g, {.bias = &bias_in});
  check_sums(y_out, y);
  for (double& value : y) value = std::max(value, 0.0);
  queue().conv_forward(y_out, x_in, weight_in, c.g, {.bias = &bias_in, .relu = true});
  check_sums(y_out, y);
}

LOCKSTEP_KERNEL_TEST(
    "convolution and its two gradients match plain loops in every type and alignment") {
  for (const DType dtype : real_types) {
    check_conv({{2, 3, 5, 6}, {4, 3, 3, 3}, {.padding = 1}}, dtype);
    check_conv({{2, 8, 4, 3}, {8, 8, 3, 3}, {.padding = 1}}, dtype, 1);
    check_conv({{2, 4, 7, 6}, {6, 2, 3, 2}, {{2, 1}, {1, 2}, {1, 2}, 2}}, dtype);
  }
}

LOCKSTEP_KERNEL_TEST("convolution takes any stride, padding and dilation") {
  for (const Index stride : {1, 2, 3}) {
    for (const Index padding : {0, 1, 4}) {
      for (const Index dilation : {1, 2}) {
        check_conv({{2, 2, 7, 6}, {3, 2, 3, 2}, {stride, padding, dilation}}, DType::float64);
        check_conv({{2, 1, 7, 6}, {4, 1, 3, 2}, {stride, padding, dilation}}, DType::float32);
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("convolution handles the layers of real networks") {
  const Case cases[] = {
      {{2, 1, 6, 6}, {32, 1, 3, 3}, {.padding = 1}},
      {{1, 3, 9, 9}, {17, 3, 7, 7}, {.stride = 2, .padding = 3}},
      {{1, 20, 5, 5}, {70, 20, 1, 1}},
      {{2, 5, 6, 5}, {7, 5, 1, 1}, {.stride = 2}},
      {{1, 128, 2, 3}, {5, 128, 3, 3}, {.padding = 1}},
      {{1, 5, 4, 3}, {128, 5, 3, 3}, {.stride = 2, .padding = 1}},
      {{2, 19, 5, 4}, {19, 1, 3, 3}, {.padding = 1, .groups = 19}},
      {{2, 3, 5, 4}, {6, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 3}},
      {{2, 3, 1, 11}, {4, 3, 1, 5}, {.padding = {0, 2}}},
      {{2, 2, 4, 4}, {3, 2, 4, 4}},
      {{3, 1, 19, 18}, {4, 1, 2, 2}, {.padding = 1}},
      {{5, 1, 19, 18}, {2, 1, 2, 2}, {.padding = 1}},
  };
  for (const Case& c : cases) check_conv(c, DType::float32);
}

LOCKSTEP_KERNEL_TEST("3x3 convolutions of many channels handle odd sizes and any padding") {
  check_conv({{2, 16, 5, 7}, {16, 16, 3, 3}, {.padding = 1}}, DType::float32, 1);
  check_conv({{1, 16, 6, 6}, {80, 16, 3, 3}, {.padding = {0, 1}}}, DType::float32);
  check_conv({{1, 80, 4, 4}, {16, 80, 3, 3}, {.padding = {3, 2}}}, DType::float32);
  check_conv({{1, 16, 16, 16}, {16, 16, 3, 3}, {.padding = 1}}, DType::bfloat16);
}

LOCKSTEP_KERNEL_TEST("depthwise convolution takes any geometry") {
  for (const DType dtype : real_types) {
    check_conv({{2, 9, 7, 8}, {9, 1, 2, 3}, {{2, 3}, {1, 4}, {3, 2}, 9}}, dtype);
  }
  check_conv({{1, 3, 2, 1}, {3, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 3}},
             DType::float32);
}

LOCKSTEP_KERNEL_TEST("convolution of no images gives a zero gradient for the weights") {
  check_conv({{0, 3, 5, 5}, {4, 3, 3, 3}}, DType::float32);
}

}  // namespace lockstep::test::conv_test
