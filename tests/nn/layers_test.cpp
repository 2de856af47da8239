#include <string>
#include <vector>

#include "parallel/models.hpp"

namespace lockstep::test::layers {

std::string layout_of(const Module auto& module) {
  std::string text;
  for (const auto& [name, value] : module.named_parameters()) {
    text += detail::concat(name, value.shape(), ' ');
  }
  for (const auto& [name, value] : module.named_buffers()) {
    text += detail::concat(name, value.shape(), ' ');
  }
  return text;
}

Reals noise(const Shape& shape) { return randn<double>(shape, device()); }

TEST_CASE("layers have PyTorch's members and shapes") {
  CHECK(layout_of(nn::Linear<float>(3, 2)) == "weight[2, 3] bias[2] ");
  CHECK(layout_of(nn::Conv1d<float>(4, 2, 3, {.bias = false})) == "weight[2, 4, 3] ");
  CHECK(layout_of(nn::Conv2d<float>(4, 6, {3, 1}, {.groups = 2})) == "weight[6, 2, 3, 1] bias[6] ");
  CHECK(layout_of(nn::ConvTranspose2d<float>(4, 6, 3, {.groups = 2})) ==
        "weight[4, 3, 3, 3] bias[6] ");
  CHECK(layout_of(nn::BatchNorm2d<float>(2)) ==
        "weight[2] bias[2] running_mean[2] running_var[2] num_batches_tracked[] ");
  CHECK(layout_of(nn::BatchNorm1d<float>(2, {.affine = false, .track_running_stats = false}))
            .empty());
  CHECK(layout_of(nn::GroupNorm<float>(2, 4)) == "weight[4] bias[4] ");
  CHECK(layout_of(nn::LayerNorm<float>({2, 3}, {.bias = false})) == "weight[2, 3] ");
  CHECK(layout_of(nn::RMSNorm<float>({2, 3})) == "weight[2, 3] ");
  CHECK(layout_of(nn::RMSNorm<float>(2, {.elementwise_affine = false})).empty());
  CHECK(layout_of(nn::Embedding<float>(5, 2)) == "weight[5, 2] ");
  CHECK(layout_of(nn::GRU<float>(3, 2)) ==
        "weight_ih_l0[6, 3] weight_hh_l0[6, 2] bias_ih_l0[6] bias_hh_l0[6] ");
  CHECK(layout_of(nn::LSTM<float>(3, 2, {.num_layers = 2, .bias = false, .bidirectional = true})) ==
        "weight_ih_l0[8, 3] weight_hh_l0[8, 2] "
        "weight_ih_l0_reverse[8, 3] weight_hh_l0_reverse[8, 2] "
        "weight_ih_l1[8, 4] weight_hh_l1[8, 2] "
        "weight_ih_l1_reverse[8, 4] weight_hh_l1_reverse[8, 2] ");
  CHECK(nn::Conv2d<float>(4, 2, 3).weight.strides() == Shape{36, 1, 12, 4});
}

void check_uniform(const Reals& values, double bound) {
  CHECK(max(abs(values)).item() <= bound);
  CHECK(stddev(values).item() == doctest::Approx(bound / std::sqrt(3)).epsilon(0.03).scale(0));
}

void check_normal(const Reals& values, double deviation) {
  CHECK(max(abs(values)).item() > 2.5 * deviation);
  CHECK(stddev(values).item() == doctest::Approx(deviation).epsilon(0.04).scale(0));
}

TEST_CASE("layers and nn::init draw from PyTorch's distributions") {
  manual_seed(3);
  check_uniform(nn::Linear<double>(100, 40).weight, 0.1);
  check_uniform(nn::Linear<double>(4, 4000).bias, 0.5);
  check_uniform(nn::Conv2d<double>(8, 40, 5, {.groups = 2}).weight, 0.1);
  check_uniform(nn::ConvTranspose2d<double>(40, 4, 5).weight, 0.1);
  check_uniform(nn::LSTM<double>(40, 25).all_weights[0].weight_ih, 0.2);
  check_normal(nn::Embedding<double>(100, 40).weight, 1);

  const Reals w = nn::Conv2d<double>(4, 40, 5).weight;  // Its fans are 100 and 1000.
  check_uniform(nn::init::xavier_uniform_(w, 2), 2 * std::sqrt(6.0 / 1100));
  check_normal(nn::init::xavier_normal_(w), std::sqrt(2.0 / 1100));
  check_uniform(nn::init::kaiming_uniform_(w, 1), std::sqrt(3.0 / 100));
  check_normal(nn::init::kaiming_normal_(w, 0, "fan_out", "relu"), std::sqrt(2.0 / 1000));
  check_normal(nn::init::normal_(w, 5, 3) - 5, 3);
  CHECK(sum(nn::init::constant_(w, 2)).item() == 8000);
  CHECK(w.requires_grad());
  check_error([&] { nn::init::kaiming_normal_(w, 0, "fan"); }, {"'fan'", "fan_in or fan_out"});
  check_error<ShapeError>([] { nn::init::xavier_normal_(zeros(3)); }, {"[3]", "two dimensions"});
}

TEST_CASE("nn::init reaches every replica") {
  auto net = wrapped(nn::Linear<double>(3, 2));
  nn::init::uniform_(net.module().weight, 5, 6);
  CHECK(min(net.replica(1).weight).item() >= 5);
  check_same(net.replica(1).weight, net.replica(0).weight, 0);
}

TEST_CASE("a convolution pads by a rule or with the input's own values") {
  const auto output = [](const nn::Conv1dOptions& options) {
    nn::Conv1d<double> conv(1, 1, 2, options);
    conv.weight = reals({1, 10}, {1, 1, 2});
    conv.bias = reals({0});
    return conv.to(device())(reals({1, 2, 3}, {1, 1, 3}).to(device()));
  };
  check_values(output({.padding = "valid"}), {21, 32});
  check_values(output({.padding = "same"}), {21, 32, 3});
  check_values(output({.padding = "same", .dilation = 2}), {20, 31, 2});
  check_values(output({.padding = 1, .padding_mode = "circular"}), {13, 21, 32, 13});
  CHECK(nn::Conv2d<double>(1, 1, {2, 5}, {.padding = "same"})(ones<double>({1, 3, 4})).shape() ==
        Shape{1, 3, 4});
  check_error([&] { output({.stride = 2, .padding = "same"}); }, {"Conv1d", "stride above 1"});
  check_error([&] { output({.padding = {1, 0}}); }, {"Conv1d", "(1, 0)", "one number"});
  check_error([&] { output({.padding = "full"}); }, {"'full'", "same or valid"});
  check_error([&] { output({.padding_mode = "edge"}); }, {"'edge'", "replicate"});
  check_error<ShapeError>([] { nn::Conv2d<float>(3, 4, 1, {.groups = 2}); },
                          {"Conv2d", "2 groups"});
}

TEST_CASE("a batch norm trains on the batch, and evaluates on what it has seen") {
  const Reals x = reals({1, 2, 3, 6}, {4, 1}).to(device());
  nn::BatchNorm1d<double> norm(1, {.eps = 0});
  check_same(norm.to(device())(x), (x - 3) / std::sqrt(3.5));
  check_values(norm.running_mean, {0.3});
  check_values(norm.running_var, {0.9 + 1.4 / 3});
  check_same(norm.eval()(x), (x - 0.3) / std::sqrt(0.9 + 1.4 / 3));
  CHECK(norm.num_batches_tracked.item() == 1);

  nn::BatchNorm1d<double> plain(1, {.momentum = std::nullopt});
  for (const double shift : {0, 1, 5}) plain.to(device())(x + shift);
  check_values(plain.running_mean, {5});

  nn::BatchNorm1d<double> forgetful(1, {.eps = 0, .track_running_stats = false});
  check_same(forgetful.to(device()).eval()(x), (x - 3) / std::sqrt(3.5));
  check_error<ShapeError>([&] { nn::BatchNorm2d<double>(1)(x); },
                          {"BatchNorm2d", "[4, 1]", "[batch, 1, height, width]"});
}

TEST_CASE("a fused ReLU and residual give the values and derivatives of separate ones") {
  manual_seed(5);
  nn::Conv2d<double> conv(2, 2, 1, {.relu = true});
  nn::BatchNorm2d<double> norm(2, {.relu = true});
  conv.to(device());
  nn::init::normal_(norm.to(device()).weight);
  const Reals x = noise({2, 2, 2, 1});
  const Reals shortcut = noise({2, 2, 2, 1});
  check_same(conv(x), relu(conv2d(x, conv.weight, conv.bias)));
  check_same(norm(x, shortcut),
             relu(batch_norm(x, {}, {}, norm.weight, norm.bias, true) + shortcut));

  const GradcheckOptions strict{.eps = 1e-5, .atol = 1e-7, .rtol = 1e-6, .order = 2};
  CHECK(
      gradcheck([&](const auto& in) { return conv(in[0]); }, {x, conv.weight, conv.bias}, strict));
  CHECK(gradcheck([&](const auto& in) { return norm(in[0], in[1]); },
                  {x, shortcut, norm.weight, norm.bias}, strict));
  CHECK(gradcheck([&](const Reals& added) { return norm(x, added); }, shortcut, strict));
  norm.options.relu = false;
  norm.eval();
  CHECK(gradcheck([&](const Reals& a, const Reals& b) { return norm(a, b); }, x, shortcut, strict));
}

TEST_CASE("an embedding's padding row starts at zero, and gets no gradient") {
  nn::Embedding<double> table(3, 2, {.padding_idx = -1});
  check_values(select(table.weight, 0, 2), {0, 0});
  sum(table.to(device())(tensor<std::int64_t>({0, 2, 0}, device()))).backward();
  check_grad(table.weight, {2, 2, 0, 0, 0, 0});
}

TEST_CASE("dropout acts in training only") {
  manual_seed(1);
  nn::Dropout layer{0.25};
  const Reals x = ones<double>(2000, device());
  CHECK(mean(cast<double>(layer(x) == 0)).item() == doctest::Approx(0.25).epsilon(0.03));
  check_same(layer.eval()(x), x, 0);
}

template <class T>
nn::Sequential<T> every_kind_of_layer() {
  return {nn::Conv2d<T>(2, 4, 3, {.padding = 1}),
          nn::BatchNorm2d<T>(4),
          nn::Tanh(),
          nn::AvgPool2d(3, {.stride = 2, .padding = 1, .count_include_pad = false}),
          nn::ConvTranspose2d<T>(4, 4, 2),
          nn::GroupNorm<T>(2, 4),
          nn::Upsample({.scale_factor = 2}),
          nn::AdaptiveAvgPool2d(4),
          nn::Flatten{2},
          [](const Tensor<T>& x) { return narrow(x, 2, 0, 5); },
          nn::LayerNorm<T>(5),
          nn::Linear<T>(5, 3)};
}

TEST_CASE("bfloat16 layers follow float ones, with float statistics and gradients") {
  manual_seed(2);
  auto narrow_net = every_kind_of_layer<bfloat16>().to(device());
  auto wide_net = every_kind_of_layer<float>().to(device());
  for (std::size_t i = 0; i < wide_net.parameters().size(); ++i) {
    wide_net.parameters()[i].detach().copy_(narrow_net.parameters()[i].detach());
  }
  const Tensor<bfloat16> x = randn<bfloat16>({3, 2, 4, 4}, device());
  const Tensor<float> found = cast<float>(narrow_net(x));
  const Tensor<float> expected = wide_net(cast<float>(x));
  const auto relative_error = [](const Tensor<float>& a, const Tensor<float>& b) {
    return (norm(a - b) / norm(b)).item();
  };
  CHECK(relative_error(found, expected) < 0.03);
  sum(square(found) + square(expected)).backward();
  CHECK(relative_error(*narrow_net.parameters()[0].grad(), *wide_net.parameters()[0].grad()) < 0.1);
  CHECK(relative_error(narrow_net.at<nn::BatchNorm2d<bfloat16>>(1).running_var,
                       wide_net.at<nn::BatchNorm2d<float>>(1).running_var) < 1e-3);
}

}  // namespace lockstep::test::layers
