#include "ops/support.hpp"

namespace lockstep::test::ops::resizing {

TEST_CASE("pad extends and crops, from the last dimension back") {
  const Real x = reals({1, 2, 3}, {1, 1, 3});
  check_values(pad(x, {2, 1}), {1, 1, 6}, {0, 0, 1, 2, 3, 0});
  check_values(pad(x, {-1, 1, 1, 0}, "constant", 9), {1, 2, 3}, {9, 9, 9, 2, 3, 9});
  check_values(pad(x, {2, 1}, "reflect"), {1, 1, 6}, {3, 2, 1, 2, 3, 2});
  check_values(pad(x, {2, 4}, "replicate"), {1, 1, 9}, {1, 1, 1, 2, 3, 3, 3, 3, 3});
  check_values(pad(x, {3, 1}, "circular"), {1, 1, 7}, {1, 2, 3, 1, 2, 3, 1});
  check_values(pad(x, {-1, 2}, "reflect"), {1, 1, 4}, {2, 3, 2, 1});
  check_values(pad(x, {-1, 1}, "circular"), {1, 1, 3}, {2, 3, 2});
  check_values(pad(x, {2, -1}, "circular"), {1, 1, 4}, {1, 2, 1, 2});
  check_values(pad(labels({4, 5}), {0, 1}, "constant", -100), {3}, {4, 5, -100});
  check_values(pad(scattered({1, 0}), {1, 1}, "constant", 2), {1, 2}, {2, 2});
}

TEST_CASE("interpolate takes the nearest element") {
  const Real x = counting({1, 1, 2, 2});
  const Values doubled{0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 3, 3};
  check_values(interpolate(x, {.scale_factor = 2}), {1, 1, 4, 4}, doubled);
  check_values(interpolate(x, 4), {1, 1, 4, 4}, doubled);
  check_values(interpolate(x, {1, 3}), {1, 1, 1, 3}, {0, 0, 1});
  check_values(interpolate(x, {.scale_factor = {0.5, 3}}), {1, 1, 1, 6}, {0, 0, 0, 1, 1, 1});
  // The factor itself sets the step, and not the ratio of the sizes that it gives.
  check_values(interpolate(counting({1, 1, 5}), {.scale_factor = 0.7}), {1, 1, 3}, {0, 1, 2});
  check_values(interpolate(counting({1, 1, 5}), {.size = 3}), {1, 1, 3}, {0, 1, 3});
  check_values(interpolate(labels({4, 5}, {1, 1, 1, 2}), {1, 4}), {1, 1, 1, 4}, {4, 4, 5, 5});
}

TEST_CASE("padding and interpolation have first and second derivatives") {
  const Real x = scattered({1, 2, 2, 2});
  check_gradient([](const Real& v) { return pad(v, {1, -1, 0, 1}, "constant", 3); }, x);
  check_gradient([](const Real& v) { return pad(v, {1, 0, 0, 1}, "reflect"); }, x);
  check_gradient([](const Real& v) { return interpolate(v, {.scale_factor = {1, 2}}); }, x);
  check_gradient([](const Real& v) { return interpolate(v, {3, 1}); }, x);
}

TEST_CASE("padding and interpolation name what does not fit") {
  const Real x = scattered({1, 1, 3});
  check_error<ShapeError>([&] { pad(x, {1, 1, 1}); }, {"pad", "3 amounts", "two for each"});
  check_error<ShapeError>([&] { pad(x, {3, 0}, "reflect"); }, {"too short", "3 elements"});
  check_error<ShapeError>([&] { pad(x, {-3, 1}, "circular"); }, {"too short", "circular"});
  check_error<ShapeError>([&] { pad(x, {-2, -2}); }, {"crop more"});
  check_error([&] { pad(x, {1, 1}, "mirror"); }, {"'mirror'", "reflect"});
  check_error([] { pad(labels({1}), {0, 1}, "constant", -infinity); }, {"pad", "cannot hold -inf"});
  check_error([&] { interpolate(x, InterpolateOptions{}); }, {"exactly one"});
  check_error([&] { interpolate(x, {.size = 2, .mode = "spline"}); }, {"'spline'", "nearest"});
  check_error<ShapeError>([&] { interpolate(x, {2, 2}); }, {"[1, 1, 3]", "2 sizes"});
  check_error<ShapeError>([&] { interpolate(x, {.scale_factor = 0.1}); }, {"size 0"});
}

}  // namespace lockstep::test::ops::resizing
