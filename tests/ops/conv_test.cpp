#include <cstdint>
#include <utility>

#include "ops/support.hpp"

namespace lockstep::test::ops::convolutions {

using Index = std::int64_t;

struct Case {
  Shape images;
  Shape filters;
  Pair stride = 1;
  Pair padding = 0;
  Pair dilation = 1;
  Index groups = 1;
};

/// Calls `visit(input, weight, output)` with the row-major places of every product's factors.
void for_each_product(const Case& c, const Shape& out, const auto& visit) {
  const Shape& in = c.images;
  const Shape& w = c.filters;
  for (Index place = 0; place < out.numel(); ++place) {
    const Index sample = place / out.product(1, 4);
    const Index filter = place / out.product(2, 4) % out[1];
    for (Index tap = 0; tap < w.product(1, 4); ++tap) {
      const Index channel = filter / (w[0] / c.groups) * w[1] + tap / w.product(2, 4);
      const Index row = place / out[3] % out[2] * c.stride.height - c.padding.height +
                        tap / w[3] % w[2] * c.dilation.height;
      const Index column =
          place % out[3] * c.stride.width - c.padding.width + tap % w[3] * c.dilation.width;
      if (row < 0 || row >= in[2] || column < 0 || column >= in[3]) continue;
      visit(((sample * in[1] + channel) * in[2] + row) * in[3] + column,
            filter * w.product(1, 4) + tap, place);
    }
  }
}

Values biases_over(const Shape& shape, const Real& bias) {
  const Values each = bias.to_vector();
  Values all;
  all.reserve(shape.numel());
  for (Index i = 0; i < shape.numel(); ++i) all.push_back(each[i / shape.product(2, 4) % shape[1]]);
  return all;
}

TEST_CASE("conv2d and conv_transpose2d match plain loops") {
  const std::pair<Case, Shape> cases[] = {
      {{{2, 3, 5, 4}, {2, 3, 3, 2}}, {2, 2, 3, 3}},
      {{{1, 2, 6, 7}, {3, 2, 3, 3}, {2, 3}, {1, 2}}, {1, 3, 3, 3}},
      {{{2, 4, 5, 5}, {6, 2, 2, 2}, 1, 1, {2, 3}, 2}, {2, 6, 5, 4}},
      {{{1, 3, 1, 1}, {3, 1, 3, 3}, 1, 1, 1, 3}, {1, 3, 1, 1}},
      {{{0, 2, 3, 3}, {2, 2, 1, 1}, 2}, {0, 2, 2, 2}}};
  for (const auto& entry : cases) {
    const Case& c = entry.first;
    const Shape& out = entry.second;
    CAPTURE(c.images);
    const Real x = scattered(c.images);
    const Real w = scattered(c.filters, 1);
    const Real z = scattered(out, 2);
    const Real out_bias = scattered(out[1], 3);
    const Real in_bias = scattered(c.images[1], 4);
    Values forward = biases_over(out, out_bias);
    Values adjoint = biases_over(c.images, in_bias);
    for_each_product(
        c, out,
        [&, xs = x.to_vector(), ws = w.to_vector(), zs = z.to_vector()](Index i, Index j, Index o) {
          forward[o] += xs[i] * ws[j];
          adjoint[i] += zs[o] * ws[j];
        });
    check_values(conv2d(x, w, out_bias, c.stride, c.padding, c.dilation, c.groups), out, forward);

    const auto left_over = [&](int dim, Index Pair::* side) {
      return (c.images[dim] + 2 * c.padding.*side - c.dilation.*side * (c.filters[dim] - 1) - 1) %
             c.stride.*side;
    };
    const Pair extra(left_over(2, &Pair::height), left_over(3, &Pair::width));
    check_values(conv_transpose2d(z, w, in_bias, c.stride, c.padding, extra, c.groups, c.dilation),
                 c.images, adjoint);
  }
}

TEST_CASE("convolutions take signals, single samples, and output padding past the stride") {
  const Real taps = reals({1, 10}, {1, 1, 2});
  check_values(conv1d(counting({1, 1, 5}), taps, reals({0.5}), 2, 1), {1, 1, 3}, {0.5, 21.5, 43.5});
  check_values(conv1d(counting({1, 4}), taps, {}, 1, 0, 2), {1, 2}, {20, 31});
  check_values(conv2d(counting({1, 2, 2}), unsqueeze(taps, 0)), {1, 2, 1}, {10, 32});
  check_values(
      conv_transpose2d(reals({1, 2}, {1, 1, 2}), unsqueeze(taps, 0), {}, 1, 0, {0, 1}, 1, 2),
      {1, 1, 5}, {1, 2, 10, 20, 0});
}

TEST_CASE("convolutions have first and second derivatives") {
  check_gradients(
      [](const Reals& in) { return conv2d(in[0], in[1], in[2], {2, 1}, {1, 0}, {1, 2}, 2); },
      {scattered({2, 2, 2, 3}), scattered({2, 1, 2, 2}, 1), scattered(2, 2)});
  check_gradients([](const Reals& in) { return conv1d(in[0], in[1], in[2], 2, 1); },
                  {scattered({2, 3}), scattered({2, 2, 2}, 1), scattered(2, 2)});
  check_gradients(
      [](const Reals& in) {
        return conv_transpose2d(in[0], in[1], in[2], {2, 1}, {1, 0}, 1, 1, {1, 2});
      },
      {scattered({1, 2, 2, 1}), scattered({2, 1, 2, 2}, 1), scattered(1, 2)});
}

TEST_CASE("a convolution's result is channels-last") {
  CHECK(conv2d(scattered({2, 2, 3, 4}), scattered({5, 2, 1, 1})).strides() == Shape{60, 1, 20, 5});
}

TEST_CASE("convolutions name what does not fit") {
  const Real x = scattered({1, 3, 4, 4});
  const Real w = scattered({2, 3, 3, 3});
  check_error<ShapeError>([&] { conv2d(scattered({1, 4, 4, 3}), w); },
                          {"conv2d", "4 channels", "takes 3", "permute"});
  check_error<ShapeError>([&] { conv2d(scattered({4, 4}), w); }, {"[4, 4]", "[batch, channels"});
  check_error<ShapeError>([&] { conv2d(x, w, scattered(3)); }, {"bias", "[3]", "2 channels"});
  check_error<ShapeError>([&] { conv2d(x, w, {}, 0); }, {"stride is 0"});
  check_error<ShapeError>([&] { conv2d(x, w, {}, 1, -1); }, {"padding is -1"});
  check_error<ShapeError>([&] { conv2d(x, w, {}, 1, 0, 2); }, {"(3, 3)", "does not fit", "(4, 4)"});
  check_error<ShapeError>([&] { conv2d(x, w, {}, 1, 0, 1, 3); }, {"3 groups"});
  check_error<ShapeError>([&] { conv1d(select(x, 0, 0), w); }, {"conv1d", "[2, 3, 3, 3]"});
  check_error<ShapeError>([&] { conv_transpose2d(x, transpose(w, 0, 1), {}, 2, 0, 2); },
                          {"output_padding", "less than"});
  check_error<ShapeError>([&] { conv_transpose2d(x, transpose(w, 0, 1), {}, 1, 3); },
                          {"no pixels"});
  check_error<DeviceError>(
      [&] { conv2d(x, w.to(other_device())); },
      {"conv2d", "input is on " + device().str(), "weight is on " + other_device().str()});
}

}  // namespace lockstep::test::ops::convolutions
