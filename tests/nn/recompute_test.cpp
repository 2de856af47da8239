#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "parallel/models.hpp"

// The expected values are those of the same code without `recompute`, bit for bit.
namespace lockstep::test::recomputation {

using Function = std::function<Reals(const Reals&)>;

Reals batch(std::int64_t rows = 8) {
  return reshape(cos(arange<double>(4 * rows)), {rows, 4}).to(device()).requires_grad(true);
}

/// Has every kind of state that a forward pass can change.
struct Block {
  nn::Sequential<double> layers{nn::Linear<double>(4, 4), nn::BatchNorm1d<double>(4), nn::ReLU(),
                                nn::Dropout{0.25}};
  nn::SpectralNorm<nn::Linear<double>> normed{nn::Linear<double>(4, 4)};
  Buffer<double> count = ones<double>({});
  Buffer<double> average = zeros<double>({4});
  int calls = 0;
  LOCKSTEP_MODULE(layers, normed, count, average)

  Reals forward(const Reals& x) {
    const Reals centred = x - average;
    average = 0.5 * average + 0.5 * batch_mean(x.detach(), {0});
    count.add_(1);
    const Reals y = normed(layers(centred + count - average));
    return tanh(y * ++calls) * sin(batch_mean(y));
  }
};

Block new_block() {
  manual_seed(1);
  return twin_of(Block{});
}

/// Returns the input's gradient, and the draws that follow.
Reals after_backward(const Function& loss_of, std::int64_t rows = 8) {
  manual_seed(2);
  const Reals x = batch(rows);
  loss_of(x).backward();
  return cat({flatten(*x.grad()), rand<double>({2}, device())});
}

TEST_CASE("recomputed blocks give the plain bits, and change their state once, on any split") {
  const auto plain = [](Block& m, const Reals& x) { return batch_sum(dropout(m(m(x)))); };
  const auto nested = [](Block& m, const Reals& x) {
    const auto twice = [](Block& own, const Reals& in) {
      return recompute(own, recompute(own, in));
    };
    return batch_sum(dropout(recompute(twice, m, x)));
  };
  Block bare = new_block();
  const Reals expected = after_backward([&](const Reals& x) { return plain(bare, x); });
  Block other = new_block();
  check_same(after_backward([&](const Reals& x) { return nested(other, x); }), expected, 0);
  CHECK(other.calls == 2);
  check_replicas(wrapped(other, 1), bare, 0);

  for (const std::vector<double>& shares : {std::vector{4.0, 1.0, 3.0}, {0, 5, 3}}) {
    DataParallel net(new_block(), {.devices = replicas(3), .shares = shares});
    DataParallel twin(new_block(), {.devices = replicas(3), .shares = shares});
    const Reals found = after_backward([&](const Reals& x) { return net.run(nested, x); });
    check_same(found, after_backward([&](const Reals& x) { return twin.run(plain, x); }), 0);
    check_same(found, expected);
    check_replicas(net, twin.module(), 0);
  }
  const CheckParallelResult checked = check_parallel(new_block(), nested, batch());
  CHECK_MESSAGE(bool(checked), checked.message);
}

struct Both {
  Reals first;
  std::optional<Reals> second;
  LOCKSTEP_BATCH(first, second)
};

struct Immovable {
  Reals scaled(const Reals& x) const { return sin(x * *factor); }

  std::unique_ptr<double> factor = std::make_unique<double>(3);
};

TEST_CASE("recompute takes and returns structures, plain values and what cannot be copied") {
  const Immovable immovable;
  const Reals weight = reals({1, 2, 3, 4}).to(device()).requires_grad(true);
  const auto function = [weight](const Both& pair, const std::vector<Reals>& list, int& calls,
                                 std::tuple<const Reals&> tied, const char* name,
                                 const Reals& none) {
    CHECK_FALSE(none.defined());
    const Reals y = sin(pair.first * weight * ++calls) * list[0] * list[1] * std::get<0>(tied);
    return std::map<std::string, Both>{{name, {tanh(y), exp(*pair.second) * y}}};
  };
  const auto gradients = [&](const auto& call) {
    const Reals x = batch();
    int calls = 1;
    const Both pair = call(function, Both{x, x * 2}, std::vector{x, cos(x.detach())}, calls,
                           std::tie(x), "out", Reals())["out"];
    const Reals loss = sum(call(&Immovable::scaled, immovable, pair.first * *pair.second));
    const std::vector<Reals> found = grad(loss, std::vector{x, weight});
    CHECK(calls == 2);
    return cat({flatten(found[0]), found[1]});
  };
  check_same(
      gradients([](auto&&... all) { return recompute(std::forward<decltype(all)>(all)...); }),
      gradients([](auto&&... all) { return std::invoke(std::forward<decltype(all)>(all)...); }), 0);
}

TEST_CASE("a rerun stops at the last saved value, and happens once in each backward pass") {
  int starts = 0;
  int ends = 0;
  const nn::Linear<double> layer = twin_of(nn::Linear<double>(4, 4));
  const auto function = [&](const Reals& x) {
    ++starts;
    const Reals y = layer(tanh(layer(x)));
    ++ends;
    return y;
  };
  const Reals x = batch().detach();
  const Reals expected = grad(sum(function(x)), layer.weight);
  const Reals loss = sum(recompute(function, x));
  const std::size_t held = memory_stats(device()).allocated_bytes;
  check_same(grad(loss, layer.weight, {.retain_graph = true}), expected, 0);
  CHECK(memory_stats(device()).allocated_bytes == held);
  check_same(grad(loss, layer.weight), expected, 0);
  check_error([&] { loss.backward(); }, {"a second backward"});
  const NoGrad no_grad;
  CHECK_FALSE(recompute(function, x).requires_grad());
  CHECK(starts == 5);
  CHECK(ends == 3);
}

TEST_CASE("second derivatives, grad and writes in place work around and inside recompute") {
  const Reals total = zeros<double>({}, device());
  const Function function = [total](const Reals& x) {
    x.mul_(2);
    const Reals y = layer_norm(sin(x), {4});
    y.mul_(total + 1);
    total.add_(1);
    select(y, 1, 0).zero_();
    return y * grad(sum(exp(y)), x, {.create_graph = true});
  };
  const auto penalty = [&](const Function& block) {
    total.zero_();
    const Reals found = after_backward([&](const Reals& x) {
      const Reals written = x * 0.5;
      const Reals y = block(written);
      return sum(sin(grad(sum(y * written), x, {.create_graph = true})));
    });
    CHECK(total.item() == 1);
    return found;
  };
  check_same(penalty([&](const Reals& x) { return recompute(function, x); }), penalty(function), 0);
}

TEST_CASE("a rerun has the first run's guards, modes and frozen weights, and calls no hook") {
  const auto gradient = [](bool recomputes) {
    Block block = new_block();
    int hooked = 0;
    const Function function = [&](const Reals& x) {
      CHECK(detail::modes().allow_tf32);
      return block.layers(x);
    };
    const Reals found = after_backward([&](const Reals& x) {
      const AllowTF32 fast;
      const DetectAnomaly detect;
      const nn::ForwardHook hook(block.layers.at<nn::ReLU>(2), [&](const Reals& y) {
        ++hooked;
        dropout(y);
      });
      const Reals y = recomputes ? recompute(function, x) : function(x);
      block.eval().requires_grad(false);
      return sum(sin(y));
    });
    CHECK(hooked == 1);
    CHECK_FALSE(block.is_training());
    CHECK_FALSE(block.parameters()[0].requires_grad());
    return found;
  };
  check_same(gradient(true), gradient(false), 0);
}

TEST_CASE("a function that does something else the second time gets an error") {
  const auto check_refused = [](const Function& first, const Function& second, const char* phrase) {
    int calls = 0;
    const auto fickle = [&](const Reals& x) {
      return tanh(sin((calls++ == 0 ? first : second)(x)));
    };
    const Reals loss = sum(recompute(fickle, batch()));
    check_error([&] { loss.backward(); }, {"recompute:", "something else", phrase});
  };
  const Function doubled = [](const Reals& x) { return x * 2; };
  check_refused(doubled, [](const Reals& x) { return x + 2; }, "add in place of mul");
  check_refused(doubled, [](const Reals& x) { return x * 3; }, "mul was given other numbers");
  check_refused(doubled, [](const Reals& x) { return x[0] * 2; }, "[4] in place of [8, 4]");
  check_refused([](const Reals& x) { return x[0]; }, [](const Reals& x) { return x[1]; },
                "sin was given other tensors");
  const Reals a = batch();
  const Reals b = batch();
  check_refused([&](const Reals& x) { return x + a; }, [&](const Reals& x) { return x + b; },
                "which is new or has been assigned to");
  check_refused([](const Reals& x) { return softmax(x, 0); },
                [](const Reals& x) { return softmax(x, 1); }, "other numbers");
  const auto through_pointer = [](double value) -> Function {
    return [value](const Reals& x) {
      const Reals factor = zeros<double>({});
      *factor.data() = value;
      return x * factor.to(x.device());
    };
  };
  const DetectAnomaly compares_values;
  check_refused(through_pointer(1), through_pointer(2), "gave other values");
}

TEST_CASE("a rerun notices other options, indices and raw values that keep the shapes") {
  const Reals square = reshape(cos(arange<double>(16)), {4, 4}).to(device()).requires_grad(true);
  const auto image = [](const Reals& x) { return reshape(x, {1, 1, 4, 4}); };
  const std::vector<Labels> order{tensor<std::int64_t>({0, 1, 2, 3}).to(device()),
                                  tensor<std::int64_t>({3, 1, 0, 2}).to(device())};
  const std::vector masks{order[0] < 2, order[1] < 2};
  const Labels table = expand(order[1], {4, 4});
  double host[] = {2, 3};
  using X = const Reals&;
  const std::vector<std::function<Reals(X, int)>> variants{
      [](X x, int i) { return flip(x, i); },
      [](X x, int i) { return roll(x, 1, i); },
      [](X x, int i) { return transpose(x, 0, i) * 2; },
      [](X x, int i) { return sum(x, i); },
      [](X x, int i) { return amax(x, i); },
      [](X x, int i) { return cumsum(x, i); },
      [](X x, int i) { return sort(x, 0, i == 0).values; },
      [](X x, int i) { return index_select(x, 0, argmax(x, i)); },
      [](X x, int i) { return pad(x, {i, 1 - i}); },
      [](X x, int i) { return pad(x, {1, 1}, "constant", i); },
      [&](X x, int i) { return pad(image(x), {1, 1, 0, 0}, i == 0 ? "reflect" : "circular"); },
      [&](X x, int i) { return gather(x, i, table); },
      [&](X x, int i) { return scatter(x, i, table, x.detach() * 2); },
      [&](X x, int i) { return x[order[i]]; },
      [&](X x, int i) { return x[masks[i]]; },
      [&](X x, int i) { return x * cast<double>(one_hot(order[i], 4)); },
      [&](X x, int i) { return repeat_interleave(x, order[i], 0); },
      [&](X x, int i) { return cross_entropy(x, order[0], {.label_smoothing = 0.5 * i}); },
      [&](X x, int i) { return max_pool2d(image(x), 2 + i, 2 - i); },
      [&](X x, int i) {
        return conv2d(image(x), ones<double>({1, 1, 3, 3}, device()), {}, 1, 1 + i, 1 + i);
      },
      [&](X x, int i) {
        return interpolate(image(x), {.size = 6, .mode = i == 0 ? "bilinear" : "bicubic"});
      },
      [&](X x, int i) { return x * from_blob(host + i, {}, "cpu").to(device()); }};
  for (std::size_t v = 0; v < variants.size(); ++v) {
    CAPTURE(v);
    int choice = 0;
    const auto function = [&](X x) { return sin(sin(variants[v](x, choice))); };
    const Reals loss = sum(recompute(function, square));
    check_same(grad(loss, square, {.retain_graph = true}), grad(sum(function(square)), square), 0);
    choice = 1;
    check_error([&] { grad(loss, square); }, {"recompute:", "something else"});
  }
}

struct Stack {
  std::vector<nn::Linear<double>> blocks{nn::Linear<double>(4, 4), nn::Linear<double>(4, 4)};
  LOCKSTEP_MODULE(blocks)

  Reals forward(const Reals& x);
};

Reals by_element(Stack& m, Reals h) {
  for (auto& block : m.blocks) h = recompute([&](const Reals& in) { return sin(block(in)); }, h);
  return batch_sum(h);
}

// The counter must be in this function's own frame, on the real stack.
__attribute__((noinline, no_sanitize_address)) Reals by_counter(Stack& m, Reals h) {
  for (int i = 0; i < 2; ++i)
    h = recompute([&](const Reals& in) { return sin(m.blocks[i](in)); }, h);
  return batch_sum(h);
}

Reals Stack::forward(const Reals& x) { return by_counter(*this, x); }

/// Runs outside any module, in a frame that lies deeper than that of `backward` will.
__attribute__((noinline, no_sanitize_address)) Reals from_deep_frame(Stack& m) {
  volatile char depth[1 << 15] = {};
  return by_counter(m, batch()) * static_cast<double>(depth[0] + depth[sizeof depth - 1] + 1);
}

TEST_CASE("a lambda may refer to the blocks, but to a variable that has ended is an error") {
  Stack bare = twin_of(Stack{});
  const auto plain = [&](const Reals& x) {
    return sum(sin(bare.blocks[1](sin(bare.blocks[0](x)))));
  };
  const auto check_refused = [](const Reals& loss) {
    check_error([&] { loss.backward(); }, {"recompute:", "has returned", "capture it by value"});
  };
  const auto by_argument = [](Stack& m, const Reals& x) {
    return batch_sum(recompute([&] { return sin(m.blocks[0](x)); }));
  };
  for (const int count : {1, 3}) {
    DataParallel net = wrapped(clone(bare), count);
    check_same(after_backward([&](const Reals& x) { return net.run(by_element, x); }),
               after_backward(plain));
    check_refused(net.run(by_counter, batch()));
    check_refused(net.run(by_argument, batch()));
    // Within the call, the argument is still there.
    const Reals x = batch();
    check_same(net.run([&](Stack& m, const Reals& in) { return grad(by_argument(m, in), in); }, x),
               grad(by_argument(bare, x), x));
  }
  check_refused(bare(batch()));
  check_refused(from_deep_frame(bare));
}

TEST_CASE("a weight, buffer, argument or captured tensor that has changed since gets an error") {
  Block block = new_block();
  block.eval();
  const auto state = block.layers.named_parameters();
  const Reals x = batch().detach();
  const Reals captured = batch().detach();
  const auto check_refused = [&](const Reals& written, const char* phrase) {
    const Reals loss =
        sum(recompute([&](const Reals& in) { return sin(block.layers(in + captured)); }, x));
    const NoGrad no_grad;
    written.add_(1);
    check_error([&] { loss.backward(); }, {"recompute:", phrase, "changed in place by add_"});
  };
  check_refused(state[1].second, "'0.bias'");
  check_refused(block.layers.at<nn::BatchNorm1d<double>>(1).running_var, "running_var");
  check_refused(x, "an argument");
  check_refused(captured, "a captured tensor");
}

TEST_CASE("what a rerun could not repeat is refused in the first run") {
  const Reals x = batch();
  const Reals captured = x * 2;
  check_error([&] { recompute([&] { captured.add_(x); }); }, {"add_", "pass it as an argument"});
  check_error([&] { recompute([&] { sum(x).backward(); }); },
              {"backward: called inside recompute"});
  DataParallel net = wrapped(Scale{});
  check_error([&] { recompute(net, x); }, {"inside recompute", "run()"});
  check_same(captured, x * 2, 0);
}

TEST_CASE("twelve recomputed transformer blocks need at most a quarter of the memory") {
  using Layer = nn::TransformerEncoderLayer<double>;
  std::vector<Layer> layers;
  layers.reserve(12);
  for (int i = 0; i < 12; ++i) {
    layers.emplace_back(Layer(
        16, 2, {.dim_feedforward = 64, .dropout = 0, .batch_first = true, .norm_first = true}));
    layers.back().to(device());
  }
  const Reals x = randn<double>({4, 8, 16}, device());
  // Depth 0 is the plain run, and depth 2 also recomputes groups of four blocks.
  const auto held_and_peak = [&](int depth) {
    const auto group = [&](Reals y, int first) {
      for (int i = first; i < first + 4; ++i)
        y = depth > 0 ? recompute(layers[i], y) : layers[i](y);
      return y;
    };
    reset_peak_memory_stats(device());
    const std::size_t before = memory_stats(device()).allocated_bytes;
    Reals y = x;
    for (int first = 0; first < 12; first += 4)
      y = depth > 1 ? recompute(group, y, first) : group(y, first);
    const std::size_t held = memory_stats(device()).allocated_bytes - before;
    grad(sum(y), layers[0].parameters()[0]);
    return std::pair(held, memory_stats(device()).peak_allocated_bytes - before);
  };
  held_and_peak(0);  // A GPU's first products take a workspace.
  const std::size_t plain_peak = held_and_peak(0).second;
  const auto [held, peak] = held_and_peak(1);
  const std::size_t bytes_of_x = x.numel() * sizeof(double);
  CHECK(4 * peak <= plain_peak);
  CHECK(held == 12 * bytes_of_x);
  CHECK(held_and_peak(2).first == 3 * bytes_of_x);
}

namespace own {
template <class F>
int recompute(F /*function*/, const Reals& /*x*/) {
  return 7;
}

TEST_CASE("a program's own function called recompute is still chosen") {
  Reals x = batch();
  CHECK(recompute([](const Reals& in) { return in; }, x) == 7);
}
}  // namespace own

}  // namespace lockstep::test::recomputation
