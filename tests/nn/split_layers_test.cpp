#include <cstdint>
#include <functional>
#include <utility>

#include "parallel/models.hpp"

namespace lockstep::test::split_layers {

using Network = nn::Sequential<double>;

struct Residual {
  nn::Conv2d<double> conv{2, 2, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm2d<double> norm{2, {.relu = true}};
  LOCKSTEP_MODULE(conv, norm)

  Reals forward(const Reals& x) const { return norm(conv(x), x); }
};

/// For [N, 2, 3, 3].
Network every_layer() {
  return {Residual(),
          nn::Conv2d<double>(2, 4, 2, {.padding = 1, .groups = 2, .padding_mode = "reflect"}),
          nn::MaxPool2d(2),
          nn::ConvTranspose2d<double>(4, 2, 2),
          nn::GroupNorm<double>(1, 2),
          nn::Dropout{0.2},
          nn::Upsample({.size = 4}),
          nn::AvgPool2d(3, {.stride = 1, .padding = 1}),
          nn::AdaptiveAvgPool2d({3, 2}),
          nn::Flatten{2},
          nn::Conv1d<double>(2, 2, 3),
          nn::BatchNorm1d<double>(2),
          nn::LayerNorm<double>(4),
          nn::Tanh()};
}

Reals penalised(Network& net, const Reals& input) {
  const Reals x = input.detach().requires_grad(true);
  const Reals y = net(x);
  return batch_mean(y) + batch_mean(square(grad(sum(square(y)), x, {.create_graph = true})));
}

TEST_CASE("every layer gives one device's values, statistics, and first and second derivatives") {
  for (const auto& [rows, count] : {std::pair(3, 2), std::pair(2, 3)}) {
    manual_seed(rows);
    const Network model = every_layer();
    Network twin = twin_of(model);
    auto net = wrapped(model, count);
    const Reals x = randn<double>({rows, 2, 3, 3}, device());
    const auto loss_of = [&](auto& network, const auto& second_loss) {
      manual_seed(7);
      const Reals first = sum(square(network(x)));  // Two forwards, one backward.
      const Reals loss = first + second_loss();
      loss.backward();
      return loss;
    };
    check_same(loss_of(net, [&] { return net.run(penalised, x); }),
               loss_of(twin, [&] { return penalised(twin, x); }));
    check_replicas(net, twin, 1e-9);
    check_same(net.eval()(x), twin.eval()(x));
  }
}

TEST_CASE("a batch norm spans shards that have one row or none") {
  const nn::BatchNorm1d<double> layer(1);
  const nn::BatchNorm1d<double> twin = twin_of(layer);
  auto net = wrapped(layer, 3);
  const Reals x = reals({1, 9, 2, 3, 6, 9}, {6, 1}).to(device()).requires_grad(true);
  const auto kept_rows = [](nn::BatchNorm1d<double>& norm, const Reals& rows) {
    const std::int64_t kept = batch_offset() == 0 ? 1 : batch_offset() == 2 ? 2 : 0;
    return norm(along(0, narrow(rows, 0, 0, kept)));
  };
  const Reals weights = reals({1, 5, -2}, {3, 1}).to(device());
  const Reals found = net.run(kept_rows, x);
  const Reals expected = twin(index_select(x, 0, tensor<std::int64_t>({0, 2, 3}, device())));
  check_same(found, expected);
  check_same(grad(sum(found * weights), x), grad(sum(expected * weights), x));
  check_replicas(net, twin);

  check_error<ShapeError>([&] { net(reals({1}, {1, 1})); }, {"one value per channel"});
  check_replicas(net, twin);
}

TEST_CASE("batch norm all-reduces shards of any dimension but channels, not replicated values") {
  const nn::BatchNorm1d<double> layer(2);
  const nn::BatchNorm1d<double> twin = twin_of(layer);
  auto net = wrapped(layer);
  const Reals x = randn<double>({3, 2, 3}, device());
  check_same(net(along(2, x)), twin(x));
  const auto plus_replicated = [](auto& norm, const Reals& rows, const Reals& all) {
    return rows + sum(norm(all) * all);
  };
  check_same(net.run(plus_replicated, x, whole(x)), plus_replicated(twin, x, x));
  check_replicas(net, twin);
  check_error(
      [&] {
        net.run([](auto&, const Reals& v) { return batch_norm(v, {}, {}, {}, {}, true); },
                along(1, x));
      },
      {"batch_norm", "dimension 1", "channels"});
}

using Function = std::function<Reals(const Reals&)>;

void check_as_one_device(const Function& f, const Reals& x, std::int64_t dim) {
  check_same(
      wrapped(Stateless{}).run([&](Stateless&, const Reals& v) { return f(v); }, along(dim, x)),
      f(x));
}

void check_refused(const char* operation, const Function& f, const Reals& x, std::int64_t dim) {
  for (const int count : {1, 2}) {
    check_error(
        [&] {
          wrapped(Stateless{}, count)
              .run([&](Stateless&, const Reals& v) { return f(v); }, along(dim, x));
        },
        {operation});
  }
}

TEST_CASE("image operations follow rows that they keep apart, and refuse the others") {
  const Reals x = randn<double>({4, 4, 4, 4}, device());
  const Function pooled = [](const Reals& v) { return max_pool2d(v, 2); };
  const Function averaged = [](const Reals& v) { return adaptive_avg_pool2d(v, 1); };
  const Function widened = [](const Reals& v) { return pad(v, {1, 0}); };
  const Function resized = [](const Reals& v) { return interpolate(v, 3); };
  const Function normed = [](const Reals& v) { return layer_norm(v, v.size(3)); };
  const Function filtered = [](const Reals& v) {
    return conv2d(v, ones<double>({1, v.size(1), 2, 2}, v.device()));
  };
  for (const Function& f : {pooled, averaged, resized}) check_as_one_device(f, x, 1);
  for (const Function& f : {widened, normed}) check_as_one_device(f, x, 2);
  check_as_one_device(filtered, x, 0);
  check_refused("max_pool2d", pooled, x, 2);
  check_refused("adaptive_avg_pool2d", averaged, x, 3);
  check_refused("pad", widened, x, 3);
  check_refused("interpolate", resized, x, 2);
  check_refused("layer_norm", normed, x, 3);
  check_refused("conv2d", filtered, x, 1);
  check_refused("conv2d", filtered, select(x, 0, 0), 0);
  check_refused("group_norm", [](const Reals& v) { return group_norm(v, 1); }, x, 1);
  check_refused("conv2d", [](const Reals& v) { return conv2d(v, v); }, x, 0);
  check_refused(
      "conv_transpose2d", [](const Reals& v) { return conv_transpose2d(transpose(v, 0, 1), v); }, x,
      0);
  check_refused(
      "batch_sum", [](const Reals& v) { return batch_norm(sum(v, 0), {}, {}, {}, {}, true); }, x,
      0);
}

TEST_CASE("samples may have filters of their own, through groups") {
  const Function modulated = [](const Reals& v) {
    const Reals filters = narrow(narrow(v, 2, 0, 2), 3, 0, 2);
    const Reals folded = unsqueeze(flatten(v, 0, 1), 0);
    return select(conv2d(folded, filters, {}, 1, 0, 1, v.size(0)), 0, 0);
  };
  check_as_one_device(modulated, randn<double>({3, 2, 3, 3}, device()), 0);
}

}  // namespace lockstep::test::split_layers
