#include "ops/support.hpp"

namespace lockstep::test::ops::resampling {

TEST_CASE("interpolate weights the neighbours as its mode says") {
  const Real x = reals({0, 4, 8, 20}, {1, 1, 1, 4});
  const Real pair = narrow(x, 3, 0, 2);
  check_values(interpolate(pair, {.size = {1, 4}, .mode = "bilinear"}), {1, 1, 1, 4}, {0, 1, 3, 4});
  check_values(interpolate(pair, {.size = {1, 5}, .mode = "bilinear", .align_corners = true}),
               {1, 1, 1, 5}, {0, 1, 2, 3, 4});
  // Halfway between pixels, the cubic weights are -3, 19, 19 and -3 over 32.
  check_values(interpolate(x, {.size = 1, .mode = "bicubic"}), {1, 1, 1, 1}, {168.0 / 32});
  // The stretched triangle has the weights 3, 3 and 1 inside the image.
  check_values(interpolate(x, {.size = {1, 2}, .mode = "bilinear", .antialias = true}),
               {1, 1, 1, 2}, {20.0 / 7, 88.0 / 7});
  check_values(interpolate(x, {.size = {1, 3}, .mode = "area"}), {1, 1, 1, 3}, {2, 6, 14});
  check_values(interpolate(x, {.size = {1, 2}, .mode = "nearest-exact"}), {1, 1, 1, 2}, {4, 20});
  check_values(interpolate(counting({1, 1, 2, 2, 2}), {.size = 1, .mode = "trilinear"}),
               {1, 1, 1, 1, 1}, {3.5});
}

TEST_CASE("interpolate keeps a ramp straight in both layouts and every real type") {
  const InterpolateOptions options{.size = {3, 17}, .mode = "bilinear", .align_corners = true};
  for (const std::int64_t channels : {3, 16}) {
    const auto ramp = [&](std::int64_t height, std::int64_t width, double step) {
      return counting({2, channels, 1, 1}) + (counting({height, 1}) * 3 + counting(width)) * step;
    };
    const Real planar = ramp(2, 9, 2).contiguous();
    const Real last = permute(permute(planar, {0, 2, 3, 1}).contiguous(), {0, 3, 1, 2});
    const Real expected = ramp(3, 17, 1);
    for (const Real* x : {&planar, &last}) {
      const Tensor<float> y = interpolate(cast<float>(*x), options);
      CHECK(y.is_contiguous() == (x == &planar));
      check_values(y, expected.shape(), expected.to_vector());
      check_values(interpolate(cast<bfloat16>(*x), options), y.shape(), expected.to_vector());
      check_values(interpolate(*x, options), y.shape(), expected.to_vector());
    }
  }
}

TEST_CASE("grid_sample pads as it is asked to") {
  const Real x = reals({2, 6, 14}, {1, 1, 1, 3});
  const Real grid = reals({-1.75, 0, 0.25, 0, 3, 0}, {1, 1, 3, 2});  // At -0.75, 1.25 and 4.
  const auto check = [&](const char* mode, const char* padding, const Values& expected) {
    check_values(grid_sample(x, grid, {mode, padding, true}), {1, 1, 1, 3}, expected);
  };
  check("bilinear", "zeros", {0.5, 8, 0});
  check("bilinear", "border", {2, 8, 14});
  check("bilinear", "reflection", {5, 8, 2});
  check("nearest", "zeros", {0, 6, 0});
  // A quarter past a pixel, the cubic weights are -27, 225, 67 and -9 over 256.
  check("bicubic", "zeros", {80.0 / 256, 2234.0 / 256, 0});
  check_values(grid_sample(x, grid * infinity), {1, 1, 1, 3}, Values(3, not_a_number));
}

TEST_CASE("an affine grid that swaps the axes transposes images, and their gradients") {
  const Real x = scattered({2, 5, 9, 15}).requires_grad(true);
  const Real turned = transpose(x, 2, 3);
  const Real theta = expand(reals({0, 1, 0, 1, 0, 0}, {2, 3}), {2, 2, 3});
  const Real grid = affine_grid(theta, turned.shape());
  for (const char* mode : {"nearest", "bicubic"}) {
    const Real y = grid_sample(x, grid, {mode});
    check_values(y, turned.shape(), turned.to_vector());
    check_values(grad(y, x, turned.detach()), x.shape(), x.to_vector());
  }
  check_values(grid_sample(cast<bfloat16>(x), cast<float>(grid)), turned.shape(),
               turned.to_vector(), 1e-2);
}

TEST_CASE("resampling has first and second derivatives") {
  const Real x = scattered({1, 2, 2, 3});
  check_gradient([](const Real& v) { return interpolate(v, {.size = {3, 2}, .mode = "bicubic"}); },
                 x);
  check_gradient([](const Real& v) { return affine_grid(v, {1, 1, 2, 2}); }, scattered({1, 2, 3}));
  check_gradients(
      [](const Reals& in) { return grid_sample(in[0], in[1], {"bicubic", "reflection"}); },
      {x, scattered({1, 1, 2, 2}, 1)});
  check_gradients([](const Reals& in) { return grid_sample(in[0], in[1], {"bilinear", "border"}); },
                  {scattered({1, 1, 2, 2, 2}), scattered({1, 1, 1, 2, 3}, 1) / 3});
}

TEST_CASE("resampling is exact over a split of images or points, and refuses one of pixels") {
  DataParallel net(nn::Identity{}, {.devices = replicas(2)});
  const Real x = scattered({3, 1, 2, 2});
  const Real grid = scattered({3, 3, 1, 2}) / 2;
  const auto sample = [](nn::Identity&, const Real& a, const Real& b) { return grid_sample(a, b); };
  const Values expected = grid_sample(x, grid).to_vector();
  check_values(net.run(sample, x, grid), {3, 1, 3, 1}, expected);
  check_values(net.run(sample, whole(x), along(1, grid)), {3, 1, 3, 1}, expected);
  check_error([&] { net.run(sample, along(2, x), whole(grid)); },
              {"grid_sample", "mixed the rows"});
}

TEST_CASE("resampling names what does not fit") {
  const Real x = scattered({1, 1, 2, 2});
  const Real grid = scattered({1, 1, 1, 2});
  check_error<ShapeError>([&] { interpolate(x, {.size = 3, .mode = "linear"}); },
                          {"'linear'", "[1, 1, 2, 2]"});
  check_error([&] { interpolate(x, {.size = 3, .mode = "area", .align_corners = true}); },
              {"align_corners"});
  check_error([&] { interpolate(x, {.size = 3, .mode = "area", .antialias = true}); },
              {"antialias"});
  check_error([&] { interpolate(x > 0, {.size = 3, .mode = "bilinear"}); }, {"cast<float>"});
  check_error<ShapeError>([&] { affine_grid(scattered({2, 2, 3}), x.shape()); }, {"[2, 2, 3]"});
  check_error<ShapeError>([&] { grid_sample(x, scattered({1, 1, 1, 3})); }, {"[1, 1, 1, 3]"});
  check_error<ShapeError>([&] { grid_sample(narrow(x, 2, 0, 0), grid); }, {"0 pixels"});
  check_error([&] { grid_sample(x, grid, {.mode = "area"}); }, {"'area'", "bilinear"});
  check_error([&] { grid_sample(x, grid, {.padding_mode = "wrap"}); }, {"'wrap'", "border"});
}

}  // namespace lockstep::test::ops::resampling
