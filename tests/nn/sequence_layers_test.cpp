#include <cmath>
#include <string>
#include <tuple>

#include "parallel/models.hpp"

namespace lockstep::test::sequence_layers {

Reals noise(const Shape& shape) { return randn<double>(shape, device()); }

/// Checks the first and second derivatives of `f(x)`, with respect to `x` and one parameter.
void check_derivatives(const std::function<Reals(const Reals&)>& f, const Reals& x,
                       const Reals& parameter) {
  const GradcheckResult result = gradcheck([&](const std::vector<Reals>& in) { return f(in[0]); },
                                           std::vector{x, parameter}, {.order = 2});
  CHECK_MESSAGE(result, result.message);
}

TEST_CASE("MultiheadAttention averages the values that its masks leave") {
  nn::MultiheadAttention<double> attention(2, 2, {.batch_first = true});
  attention.in_proj_weight = reals({0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1}, {6, 2});
  attention.out_proj.weight = reals({1, 0, 0, 1}, {2, 2});
  attention.to(device());
  const Reals x = reals({1, 2, 3, 4, 5, 8}, {1, 3, 2}).to(device());
  const auto padding = tensor<bool>({true, false, false}, {1, 3}, device());
  const Reals mask = nn::Transformer<double>::generate_square_subsequent_mask(3, device());
  const auto [y, weights] = attention(x, x, x, {.key_padding_mask = padding, .attn_mask = mask});
  check_values(y, {0, 0, 3, 4, 4, 6});
  check_values(weights, {0, 0, 0, 0, 1, 0, 0, 0.5, 0.5});
  const auto [fused, none] =
      attention(x, x, x, {.key_padding_mask = padding, .need_weights = false, .is_causal = true});
  check_same(fused, y);
  CHECK_FALSE(none.defined());

  check_error([&] { attention(x, x, x, mask); }, {"key_padding_mask has shape [3, 3]", "[1, 3]"});
  check_error([&] { attention(x, x, x, {.attn_mask = padding}); }, {"attn_mask has shape [1, 3]"});
  check_error([&] { attention(x, x, noise({1, 2, 2})); }, {"the value [1, 2, 2]"});
  check_error([] { nn::MultiheadAttention<double>(5, 2); }, {"embed_dim is 5 and num_heads is 2"});

  nn::MultiheadAttention<double> extended(2, 1, {.add_bias_kv = true, .add_zero_attn = true});
  extended.to(device());
  check_derivatives(
      [&](const Reals& q) { return std::get<0>(extended(q, q, q, {.is_causal = true})); },
      noise({2, 1, 2}), extended.bias_k);
}

TEST_CASE("a Transformer with dropout and masks is one device's, with its batch in either place") {
  using Model = nn::Transformer<double>;
  const auto loss = [](const Model& m, const Reals& x, const Tensor<bool>& padding) {
    const Reals mask = Model::generate_square_subsequent_mask(2, x.device());
    return batch_mean(sin(m(x, x * 2, {.tgt_mask = mask, .src_key_padding_mask = padding})));
  };
  const auto padding = tensor<bool>({false, true, false, false, true, false}, {3, 2}, device());
  for (const int dim : {0, 1}) {
    const Model model(4, 2, {1, 1, 3, 0.2, "gelu", 0.1, dim == 0, dim == 1});
    const Model twin = twin_of(model);
    DataParallel net(model, {.devices = replicas(2), .dim = dim});
    const Reals x = transpose(noise({3, 2, 4}), 0, dim);
    manual_seed(1);
    loss(twin, x, padding).backward();
    manual_seed(1);
    net.run(loss, x, along(0, padding)).backward();
    check_replicas(net, twin);
    check_error([&] { net.run(loss, along(1 - dim, x), whole(padding)); },
                {"the query", "batch_first"});
  }
  check_error([] { Model(4, 2, {.activation = "swish"}); }, {"no activation 'swish'"});
}

TEST_CASE("an RNN follows its equation, and a cell takes one step of its layer") {
  nn::RNN<double> rnn(1, 1, {.nonlinearity = "relu", .bias = false});
  rnn.all_weights[0].weight_ih = reals({2}, {1, 1});
  rnn.all_weights[0].weight_hh = reals({-1}, {1, 1});
  check_values(std::get<0>(rnn.to(device())(reals({3, 1, 2}, {3, 1}).to(device()))), {6, 0, 4});
  check_error([] { nn::RNN<double>(1, 1, {.nonlinearity = "elu"}); }, {"RNN", "'elu'"});

  manual_seed(2);
  const auto lstm = twin_of(nn::LSTM<double>(2, 3));
  manual_seed(2);
  const auto cell = twin_of(nn::LSTMCell<double>(2, 3));
  const Reals x = noise({2, 3, 2});
  const auto [h, c] = cell(select(x, 0, 0));
  check_same(std::get<0>(cell(select(x, 0, 1), {h, c})), select(std::get<0>(lstm(x)), 0, 1));
  check_derivatives([&](const Reals& in) { return std::get<0>(cell(in, cell(in))); }, noise({2}),
                    cell.bias_hh);
  check_error([&] { cell(noise({1, 2}), {h, c}); },
              {"LSTMCell: the state has shape [3, 3]", "[1, 3]"});
}

TEST_CASE("weight norm sets the length of each row") {
  nn::Linear<double> linear(2, 2, {.bias = false});
  linear.weight = reals({3, 4, 0, 2}, {2, 2});
  auto layer = twin_of(nn::utils::weight_norm(linear));
  check_values(layer.weight_g, {5, 2});
  layer.weight_g = reals({10, 1}, {2, 1});
  const Reals x = reals({1, 1}).to(device());
  check_values(layer(x), {14, 1});
  check_values(nn::utils::remove_weight_norm(layer).weight, {6, 8, 0, 1});
  CHECK(layer.named_parameters().back().first == "weight_v");
  check_derivatives(layer, x, layer.layer.weight);
  check_error([&] { nn::utils::weight_norm(linear, {.name = "bias"}); },
              {"no parameter 'bias'", "[weight]"});
}

TEST_CASE("spectral norm finds the greatest singular value, and keeps the replicas equal") {
  using Layer = nn::SpectralNorm<nn::Linear<double>>;
  nn::Linear<double> linear(2, 2);
  linear.weight = reals({0, 4, 1, 0}, {2, 2});
  auto settled = twin_of(nn::utils::parametrizations::spectral_norm(linear));
  check_values(settled.weight(), {0, 1, 0.25, 0});
  check_derivatives(settled.eval(), noise({2}), settled.layer.weight);

  auto net = wrapped(Layer(clone(linear)), 3);
  const Layer twin = twin_of(net.module());
  const auto twice = [](const Layer& m, const Reals& x) { return batch_mean(sin(m(m(x)))); };
  for (const int rows : {2, 4}) {  // The first step leaves one replica idle.
    const Reals x = noise({rows, 2});
    twice(twin, x).backward();
    net.run(twice, x).backward();
    check_replicas(net, twin);
  }
  const auto each = [](const Layer& m, const std::vector<Reals>& samples) {
    return batch_sum(m(samples[0]));
  };
  check_error([&] { net.run(each, unbind(noise({3, 2}), 0)); },
              {"spectral_norm", "stack the samples"});
  const auto first = [](const Layer& m, const Reals& x) { return batch_offset() == 0 ? m(x) : x; };
  check_error([&] { net.run(first, noise({3, 2})); }, {"spectral_norm", "disagree"});
}

}  // namespace lockstep::test::sequence_layers
