#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "parallel/models.hpp"

// Outside the library's namespace, as a user's module is.
namespace printed_modules {

struct Net {
  lockstep::nn::Sequential<float> trunk{
      lockstep::nn::Conv2d<float>(3, 64, 3, {.padding = 1, .bias = false}),
      lockstep::nn::BatchNorm2d<float>(64), lockstep::nn::ReLU(), lockstep::nn::MaxPool2d(2)};
  std::vector<lockstep::nn::Linear<float>> heads = {2, lockstep::nn::Linear<float>(64, 10)};
  LOCKSTEP_MODULE(trunk, heads)
};

TEST_CASE("a module prints as a tree, in which tied parameters count once") {
  const Net net;
  net.heads[0].bias.requires_grad(false);
  std::ostringstream out;
  out << net;
  CHECK(out.str() ==
        "Net  [2,506 parameters, 10 frozen]\n"
        "  trunk: Sequential  [1,856 parameters]\n"
        "    0: Conv2d(3, 64, kernel_size=(3, 3), padding=(1, 1), bias=false)  [1,728 parameters]\n"
        "    1: BatchNorm2d(64)  [128 parameters]\n"
        "    2: ReLU\n"
        "    3: MaxPool2d(kernel_size=(2, 2))\n"
        "  heads.0: Linear(64, 10)  [650 parameters, 10 frozen]\n"
        "  heads.1: Linear(64, 10)  [650 parameters, 10 frozen]");
  CHECK(lockstep::parameter_count(net) == 3 * 64 * 9 + 2 * 64 + 650);
}

}  // namespace printed_modules

namespace lockstep::test::sequences {

TEST_CASE("a Sequential numbers its layers, and its type is that of their elements") {
  nn::Sequential net{nn::Flatten(), nn::Linear<double>(4, 3), [](const Reals& x) { return 2 * x; },
                     nn::Sequential{nn::Dropout(), nn::LayerNorm<double>(3)}};
  static_assert(std::is_same_v<decltype(net), nn::Sequential<double>>);
  net.push_back(nn::Linear<double>(3, 1, {.bias = false}));
  std::string keys;
  for (const auto& named : net.named_parameters()) keys += named.first + ' ';
  CHECK(keys == "1.weight 1.bias 3.1.weight 3.1.bias 4.weight ");
  CHECK(net.size() == 5);

  net.to(device()).eval();
  const Reals x = randn<double>({2, 2, 2}, device());
  check_same(net(x), net.at<nn::Linear<double>>(4)(
                         layer_norm(2 * net.at<nn::Linear<double>>(1)(flatten(x, 1)), 3)));
  check_same(nn::Sequential<double>()(x), x, 0);
  check_error([&] { net.at<nn::ReLU>(1); }, {"layer 1", "Linear"});
  check_error([&] { net.at<nn::ReLU>(5); }, {"no layer 5"});
}

TEST_CASE("a Sequential's copy shares its parameters, and its clone keeps its ties") {
  const nn::Linear<double> tied(2, 2);
  const nn::Sequential net{tied, nn::Tanh(), tied};
  nn::Sequential copy = net;
  const nn::Sequential deep = clone(net);
  CHECK(copy.size() == 3);
  CHECK(deep.parameters().size() == 2);
  nn::init::zeros_(copy.eval().parameters()[0]);
  CHECK(net.is_training());
  check_values(tied.weight, {0, 0, 0, 0});
  CHECK(norm(deep.parameters()[0]).item() > 0);
}

TEST_CASE("a Sequential starts from indices, and runs each activation") {
  nn::Embedding<double> table(2, 2);
  table.weight = reals({-1, 2, 0.5, -3}, {2, 2});
  const Labels indices = tensor<std::int64_t>({1, 0}, device());
  const Reals x = reals({0.5, -3, -1, 2}, {2, 2});
  const auto after = [&](auto layer) { return nn::Sequential{table, layer}.to(device())(indices); };
  check_same(after(nn::Identity()), x);
  check_same(after(nn::ReLU()), relu(x));
  check_same(after(nn::LeakyReLU{0.2}), leaky_relu(x, 0.2));
  check_same(after(nn::GELU{"tanh"}), gelu(x, "tanh"));
  check_same(after(nn::SiLU()), silu(x));
  check_same(after(nn::Sigmoid()), sigmoid(x));
  check_same(after(nn::Softmax{0}), softmax(x, 0));
  check_same(after(nn::LogSoftmax{1}), log_softmax(x, 1));
  check_same(after(nn::Unflatten{1, {-1, 1}}), reshape(x, {2, 2, 1}));
  check_same(after(nn::ZeroPad2d{1}), pad(x, {1, 1, 1, 1}));
}

struct Negated : nn::Linear<double> {
  using Linear::Linear;
  Reals forward(const Reals& x) const { return -Linear::forward(x); }
  LOCKSTEP_MODULE(weight, bias)
};

TEST_CASE("a Sequential runs a ReLU inside the layer before it, unless that is the user's") {
  manual_seed(1);
  const nn::Conv1d<double> conv(2, 2, 1);
  const nn::BatchNorm1d<double> norm(2);
  const Negated negated(3, 3);
  nn::Sequential net{conv, nn::ReLU(), norm, nn::ReLU(), negated, nn::ReLU()};
  net.to(device());
  const Reals x = randn<double>({2, 2, 3}, device());
  const auto allocations = [] { return memory_stats(device()).allocations; };
  const Reals expected = relu(negated(relu(norm(relu(conv(x))))));
  check_same(net(x), expected);

  const nn::ReLU layer;  // Which, unlike relu, keeps its input.
  const NoGrad no_grad;  // For a backward pass, a GPU's norm would allocate a mask too.
  const std::size_t start = allocations();
  layer(negated(layer(norm(layer(conv(x))))));
  const std::size_t separate = allocations() - start;
  net(x);
  CHECK(allocations() - start - separate == separate - 2);
}

struct Precise {
  nn::Linear<double> inner{2, 2};
  LOCKSTEP_MODULE(inner)

  Tensor<float> forward(const Tensor<float>& x) const {
    return cast<float>(inner(cast<double>(x)));
  }
};

TEST_CASE("a Sequential does not hand out a parameter as another type") {
  const nn::Sequential<float> net{nn::Linear<float>(2, 2), Precise()};
  check_error([&] { net.parameters(); }, {"'1.inner.weight' holds double", "LOCKSTEP_MODULE"});
}

}  // namespace lockstep::test::sequences
