#include <cstdint>
#include <map>

#include "ops/support.hpp"

namespace lockstep::test::ops::norms {

using Index = std::int64_t;
using Grouping = std::function<Index(Index place)>;

struct Moments {
  double mean = 0;
  double squares = 0;
  double count = 0;
};

std::map<Index, Moments> moments_of(const Values& x, const Grouping& group) {
  std::map<Index, Moments> all;
  for (Index i = 0; i < std::ssize(x); ++i) all[group(i)].count += 1;
  for (Index i = 0; i < std::ssize(x); ++i) all[group(i)].mean += x[i] / all[group(i)].count;
  for (Index i = 0; i < std::ssize(x); ++i) {
    all[group(i)].squares += std::pow(x[i] - all[group(i)].mean, 2);
  }
  return all;
}

/// `group` says whose statistics an element shares, and `feature` which weight it gets.
Values normalised(const Real& input, const Real& weight, const Real& bias, double eps,
                  const Grouping& group, const Grouping& feature) {
  Values x = input.to_vector();
  const Values scales = weight.to_vector();
  const Values shifts = bias.to_vector();
  const std::map<Index, Moments> all = moments_of(x, group);
  for (Index i = 0; i < std::ssize(x); ++i) {
    const Moments& own = all.at(group(i));
    x[i] = (x[i] - own.mean) / std::sqrt(own.squares / own.count + eps) * scales[feature(i)] +
           shifts[feature(i)];
  }
  return x;
}

TEST_CASE("batch_norm matches plain loops, and updates the running statistics") {
  for (const Shape& shape :
       {Shape{5, 3}, Shape{2, 3, 4}, Shape{2, 3, 2, 3}, Shape{1, 3, 1, 2, 2}}) {
    CAPTURE(shape);
    const Real x = scattered(shape);
    const Real weight = scattered(3, 1);
    const Real bias = scattered(3, 2);
    const Real mean = reals({1, 2, 3});
    const Real variance = strided(reals({4, 4, 4}));
    const Grouping channel = [&](Index i) { return i / shape.product(2, shape.dims()) % 3; };
    check_values(batch_norm(x, mean, variance, weight, bias, true, 0.25, 0.01), shape,
                 normalised(x, weight, bias, 0.01, channel, channel));

    Values means;
    Values variances;
    for (const auto& [c, own] : moments_of(x.to_vector(), channel)) {
      means.push_back(0.75 * static_cast<double>(c + 1) + 0.25 * own.mean);
      variances.push_back(3 + 0.25 * own.squares / (own.count - 1));
    }
    check_values(mean, 3, means);
    check_values(variance, 3, variances);
  }
}

TEST_CASE("outside training batch_norm uses the running statistics, and leaves them") {
  const Real mean = reals({1, 2});
  check_values(
      batch_norm(reals({3, 8}, {1, 2}), mean, reals({4, 9}), reals({10, 1}), {}, false, 0.1, 0),
      {1, 2}, {10, 2});
  check_values(mean, 2, {1, 2});
}

TEST_CASE("layer_norm and group_norm match plain loops") {
  const Real x = scattered({2, 4, 3, 2});
  check_values(layer_norm(x, {3, 2}, scattered({3, 2}, 1), scattered({3, 2}, 2), 0.01), x.shape(),
               normalised(
                   x, scattered(6, 1), scattered(6, 2), 0.01, [](Index i) { return i / 6; },
                   [](Index i) { return i % 6; }));
  const Values expected = normalised(
      x, scattered(4, 1), scattered(4, 2), 1e-5, [](Index i) { return i / 12; },
      [](Index i) { return i / 6 % 4; });
  check_values(group_norm(x, 2, scattered(4, 1), scattered(4, 2)), x.shape(), expected);

  const Real channels_last = permute(permute(x, {0, 2, 3, 1}).contiguous(), {0, 3, 1, 2});
  const Real y = group_norm(channels_last, 2, scattered(4, 1), scattered(4, 2));
  check_values(y, x.shape(), expected);
  CHECK(y.strides() == channels_last.strides());
  CHECK(batch_norm(x, {}, {}, {}, {}, true).strides() == channels_last.strides());
  CHECK(group_norm(scattered({0, 4, 3}), 2).shape() == Shape{0, 4, 3});
}

TEST_CASE("rms_norm divides by the root of the mean square, with PyTorch's default eps") {
  const Real x = reals({1, 7, -2, 2}, {2, 2});
  check_values(rms_norm(x, 2, reals({10, -1}), 0), {2, 2}, {2, -1.4, -10, -1});
  check_values(rms_norm(x, {2, 2}, {}, 1.5), {2, 2}, {0.25, 1.75, -0.5, 0.5});
  check_values(rms_norm(reals({3, -4}, {2, 1}), 1, {}, 0), {2, 1}, {1, -1});
  // Each mean square equals the machine epsilon of the wide type.
  check_values(rms_norm(reals({0x1p-26, 0x1p-26}), 2), 2, {std::sqrt(0.5), std::sqrt(0.5)});
  const Real small = reals({0x1p-11, 0});
  check_values(rms_norm(cast<float>(small), 2), 2, {1, 0}, 1e-6);
  check_values(rms_norm(cast<bfloat16>(small), 2), 2, {1, 0}, 0);
  check_values(nn::RMSNorm<double>(2, {.eps = 0}).to(device())(x), {2, 2}, {0.2, 1.4, -1, 1});
  CHECK(rms_norm(scattered({3, 0}), 0).shape() == Shape{3, 0});
}

TEST_CASE("an infinity or a NaN spoils only its own row or group") {
  const Real x = reals({1, not_a_number, 1, 7, infinity, 1}, {3, 2});
  const Values centred{not_a_number, not_a_number, -1, 1, not_a_number, not_a_number};
  check_values(layer_norm(x, 2, {}, {}, 0), {3, 2}, centred);
  check_values(group_norm(unsqueeze(x, 0), 3, {}, {}, 0), {1, 3, 2}, centred);
  check_values(group_norm(strided(unsqueeze(x, 0)), 3, {}, {}, 0), {1, 3, 2}, centred);
  check_values(rms_norm(x, 2, {}, 0), {3, 2},
               {not_a_number, not_a_number, 0.2, 1.4, not_a_number, 0});
}

TEST_CASE("norms have first and second derivatives") {
  const Reals inputs{scattered({2, 2, 2}), scattered(2, 1), scattered(2, 2)};
  check_gradients(
      [](const Reals& in) { return batch_norm(in[0], {}, {}, in[1], in[2], true, 0.1, 0.1); },
      inputs);
  check_gradients(
      [](const Reals& in) { return batch_norm(in[0], reals({1, 2}), reals({3, 4}), in[1], in[2]); },
      inputs);
  check_gradients([](const Reals& in) { return layer_norm(in[0], 2, in[1], in[2], 0.1); }, inputs);
  check_gradients([](const Reals& in) { return rms_norm(in[0], 2, in[1], 0.1); },
                  {inputs[0], inputs[1]});
  check_gradients([](const Reals& in) { return group_norm(in[0], 1, in[1], in[2]); }, inputs);
  check_gradient([](const Real& x) { return batch_norm(x, {}, {}, {}, {}, true); },
                 scattered({3, 2}));
}

TEST_CASE("norms name what does not fit") {
  const Real x = scattered({2, 4, 3});
  const Real mean = reals({0, 0});
  check_error<ShapeError>(
      [&] { batch_norm(scattered({1, 2, 1}), mean, mean + 1, {}, {}, true); },
      {"batch_norm", "[1, 2, 1]", "one value per channel", "drop_last", "eval()"});
  check_values(mean, 2, {0, 0});
  check_error<ShapeError>([&] { batch_norm(x, mean, mean); },
                          {"running_mean", "[2]", "4 channels"});
  check_error([&] { batch_norm(x, {}, {}); }, {"running statistic is missing"});
  check_error<ShapeError>([&] { layer_norm(x, 4); }, {"layer_norm", "[2, 4, 3]", "[4]"});
  check_error<ShapeError>([&] { layer_norm(x, 3, mean); }, {"weight", "[2]", "[3]"});
  check_error<ShapeError>([&] { rms_norm(x, 4); }, {"rms_norm", "[2, 4, 3]", "[4]"});
  check_error<ShapeError>([&] { group_norm(x, 3); }, {"group_norm", "4 channels", "3 groups"});
}

}  // namespace lockstep::test::ops::norms
