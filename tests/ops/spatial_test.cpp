#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "ops/support.hpp"

// Operations on signals and volumes, instance norm, pixel shuffle, and dropout of channels.
namespace lockstep::test::ops::spatial {

using Index = std::int64_t;
using Function = std::function<Real(const Real&)>;

struct NoState {
  LOCKSTEP_MODULE()
};

Real on_replicas(const Function& f, const Real& x, Index dim, int count) {
  DataParallel net(NoState{}, {.devices = replicas(count)});
  return net.run([&](NoState&, const Real& rows) { return f(rows); }, along(dim, x));
}

TEST_CASE("conv3d and conv_transpose3d match plain loops") {
  const Shape stride{2, 1, 2};
  const Shape padding{2, 0, 1};
  const Shape dilation{2, 1, 1};
  const Shape out{2, 4, 3, 2, 3};
  const Real x = scattered({2, 4, 3, 4, 5});
  const Real z = scattered(out, 2);
  for (const Index groups : {1, 2, 4}) {
    CAPTURE(groups);
    const Index width = 4 / groups;
    const Real w = scattered({4, width, 2, 3, 2}, 1);
    const Values xs = x.to_vector();
    const Values ws = w.to_vector();
    const Values zs = z.to_vector();
    Values forward(zs.size());
    Values adjoint(xs.size());
    for (Index o = 0; o < out.numel(); ++o) {
      const Index filter = o / 18 % 4;
      forward[o] = static_cast<double>(filter);
      for (Index tap = 0; tap < width * 12; ++tap) {
        const Index d = o / 6 % 3 * 2 - 2 + tap / 6 % 2 * 2;
        const Index h = o / 3 % 2 + tap / 2 % 3;
        const Index s = o % 3 * 2 - 1 + tap % 2;
        if (d < 0 || d >= 3 || s < 0 || s >= 5) continue;
        const Index i =
            (((o / 72 * 4 + filter / width * width + tap / 12) * 3 + d) * 4 + h) * 5 + s;
        forward[o] += xs[i] * ws[filter * width * 12 + tap];
        adjoint[i] += zs[o] * ws[filter * width * 12 + tap];
      }
    }
    check_values(conv3d(x, w, counting(4), stride, padding, dilation, groups), out, forward);
    check_values(conv_transpose3d(z, w, {}, stride, padding, {0, 0, 1}, groups, dilation),
                 x.shape(), adjoint);
  }
  check_values(conv_transpose1d(reals({1, 2}, {1, 2}), reals({1, 10, 100}, {1, 1, 3}), {}, 2, 1, 1),
               {1, 4}, {10, 102, 20, 200});
}

TEST_CASE("conv3d of slices so large that the CPU takes one at a time") {
  const Real x = expand(counting({1, 3, 1, 1}), {1, 3, 32, 33}).contiguous().requires_grad(true);
  const Real w = reals({1, 10}, {1, 1, 2, 1, 1}).requires_grad(true);
  const Real y = conv3d(x, w);
  check_values(mean(y, {2, 3}), {1, 2}, {10, 21});
  sum(y).backward();
  check_values(mean(*x.grad(), {2, 3}), {1, 3}, {1, 11, 10});
  check_values(*w.grad(), w.shape(), {1056, 3 * 1056});
}

TEST_CASE("pooling of signals and volumes") {
  const Real signal = reals({1, 5, 2, 4, 3}, {1, 5});
  check_values(max_pool1d(signal, 2, {}, 0, 1, true), {1, 3}, {5, 4, 3});
  check_values(avg_pool1d(signal, 2, 2, 1, false, false), {1, 3}, {1, 3.5, 3.5});
  check_values(adaptive_avg_pool1d(signal, 3), {1, 3}, {3, 11.0 / 3, 3.5});
  check_values(adaptive_max_pool1d(-signal, 3), {1, 3}, {-1, -2, -3});
  const Real volume = counting({2, 2, 2, 3});
  check_values(max_pool3d(volume, 2, 1), {2, 1, 1, 2}, {10, 11, 22, 23});
  check_values(avg_pool3d(volume, {2, 1, 3}), {2, 1, 2, 1}, {4, 7, 16, 19});
  check_values(avg_pool3d(volume, 2, 2, 0, false, true, 4), {2, 1, 1, 1}, {10, 34});
  check_values(adaptive_avg_pool3d(volume, 1), {2, 1, 1, 1}, {5.5, 17.5});
  // The first of equal maxima, in row-major order, gets the gradient.
  check_values(gradient_of([](const Real& x) { return max_pool3d(x, {2, 1, 2}); },
                           reals({0, 1, 1, 0}, {1, 2, 1, 2})),
               {1, 2, 1, 2}, {0, 1, 0, 0});
}

TEST_CASE("pixel_shuffle and the padding layers move pixels, and keep channels-last memory") {
  const Real x = counting({1, 4, 1, 2});
  const Real last = permute(permute(x, {0, 2, 3, 1}).contiguous(), {0, 3, 1, 2});
  for (const Real& input : {x, last}) {
    const Real y = nn::PixelShuffle(2)(input);
    check_values(y, {1, 1, 2, 4}, {0, 2, 1, 3, 4, 6, 5, 7});
    check_values(nn::PixelUnshuffle(2)(y), x.shape(), x.to_vector());
  }
  CHECK(pixel_shuffle(last, 1).strides()[1] == 1);
  CHECK(nn::ReplicationPad2d(1)(last).strides()[1] == 1);
  check_values(nn::ReflectionPad2d({2, 0, 0, 1})(counting({1, 2, 3})), {1, 3, 5},
               {2, 1, 0, 1, 2, 5, 4, 3, 4, 5, 2, 1, 0, 1, 2});
  check_values(pad(counting({1, 10}), {0, 9}, "reflect"), {1, 19},
               {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
  check_values(gradient_of([](const Real& v) { return pad(v, {9, 0}, "reflect") * counting(19); },
                           counting({1, 10})),
               {1, 10}, {9, 18, 18, 18, 18, 18, 18, 18, 18, 18});
  check_values(nn::ReplicationPad2d({-1, 2, 1, 0})(counting({1, 1, 3})), {1, 2, 4},
               {1, 2, 2, 2, 1, 2, 2, 2});
}

TEST_CASE("first and second derivatives of the spatial operations") {
  check_gradients([](const Reals& in) { return conv3d(in[0], in[1], in[2], {2, 1, 1}, {1, 0, 0}); },
                  {scattered({1, 3, 1, 2}), scattered({2, 1, 2, 1, 2}, 1), scattered(2, 2)});
  check_gradients([](const Reals& in) { return conv3d(in[0], in[1], {}, 1, 0, 1, 2); },
                  {scattered({2, 3, 1, 1}), scattered({2, 1, 2, 1, 1}, 1)});
  check_gradients([](const Reals& in) { return conv_transpose1d(in[0], in[1], in[2], 2); },
                  {scattered({2, 2}), scattered({2, 1, 2}, 1), scattered(1, 2)});
  check_gradients([](const Reals& in) { return instance_norm(in[0], {}, {}, in[1], in[2]); },
                  {scattered({1, 2, 3}), scattered(2, 1), scattered(2, 2)});
  const Function functions[] = {
      [](const Real& x) { return max_pool3d(x, 2, 1) + avg_pool3d(x, 2, 1); },
      [](const Real& x) { return adaptive_avg_pool3d(x, 2) + adaptive_max_pool3d(x, 2); },
      [](const Real& x) { return pixel_unshuffle(pixel_shuffle(reshape(x, {4, 1, 3}), 2), 2); },
      [](const Real& x) { return pad(pad(x, {2, 0, 0, 1}, "reflect"), {-2, 2}, "replicate"); },
      [](const Real& x) { return dropout2d(x) + stochastic_depth(x, 0.1); }};
  for (const Function& f : functions) {
    check_gradient([&](const Real& x) { return sin(f(x)); }, scattered({1, 2, 2, 3}));
  }
}

TEST_CASE("an instance norm tracks the whole batch, and a skipped step puts its statistics back") {
  const Real x = reals({0, 2, 1, 5, 4, 10}, {3, 1, 2});
  for (const int count : {1, 2, 4}) {
    CAPTURE(count);
    DataParallel net(nn::InstanceNorm1d<double>(1, {0, 0.5, true, true}),
                     {.devices = replicas(count)});
    optim::SGD optimizer(net.parameters(), {.lr = 0.1, .skip_nonfinite = true});
    check_values(net(x), x.shape(), {-1, 1, -1, 1, -1, 1});
    optimizer.step();
    (sum(net(x * 3)) * infinity).backward();
    CHECK_FALSE(optimizer.step());
    // The samples' means are 1, 3 and 7, and their unbiased variances 2, 8 and 18.
    for (int rank = 0; rank < count; ++rank) {
      check_values(net.replica(rank).running_mean, {1}, {11.0 / 6});
      check_values(net.replica(rank).running_var, {1}, {31.0 / 6});
    }
    check_values(net.eval()(reals({3}, {1, 1, 1})), {1, 1, 1}, {7.0 / 6 / std::sqrt(31.0 / 6)});
  }
}

TEST_CASE("channels and samples are dropped whole, and the same ones on any split") {
  const Real x = ones<double>({5, 6, 3, 2}, device());
  const std::pair<Function, Shape> cases[] = {
      {[](const Real& v) { return nn::Dropout2d(0.5)(v); }, {2, 3}},
      {[](const Real& v) { return nn::StochasticDepth{0.5}(v); }, {1, 2, 3}},
      {[](const Real& v) { return stochastic_depth(v, 0.5, "batch"); }, {0, 1, 2, 3}}};
  for (const auto& [f, together] : cases) {
    double total = 0;
    for (int seed = 0; seed < 8; ++seed) {
      manual_seed(seed);
      const Real y = f(x);
      CHECK(sum(amax(y, together) - amin(y, together)).item() == 0);
      CHECK(sum(y * (y - 2)).item() == 0);
      total += mean(y).item();
      manual_seed(seed);
      check_values(on_replicas(f, x, seed % 4, 3), x.shape(), y.to_vector());
    }
    CHECK(total > 0);
    CHECK(total < 16);
  }
  check_values(nn::Dropout2d(1).eval()(x), x.shape(), x.to_vector());
}

TEST_CASE("spatial operations follow rows that they keep apart, and refuse the others") {
  const Real x = scattered({4, 4, 2, 2, 2});
  const std::pair<const char*, Function> cases[] = {
      {"conv3d", [](const Real& v) { return conv3d(v, ones<double>({1, 4, 1, 1, 1})); }},
      {"max_pool3d", [](const Real& v) { return max_pool3d(v, 1); }},
      {"avg_pool1d", [](const Real& v) { return avg_pool1d(flatten(v, 2), 2); }},
      {"adaptive_avg_pool3d", [](const Real& v) { return adaptive_avg_pool3d(v, 1); }},
      {"pixel_unshuffle", [](const Real& v) { return pixel_unshuffle(v, 2); }},
      {"instance_norm", [](const Real& v) { return instance_norm(v); }}};
  for (const auto& entry : cases) {
    const Real whole = on_replicas(entry.second, x, 0, 1);
    check_values(on_replicas(entry.second, x, 0, 3), whole.shape(), whole.to_vector());
    for (const int count : {1, 2}) {
      check_error([&] { on_replicas(entry.second, x, 2, count); }, {entry.first});
    }
  }
  const auto tracked = [](const Real& v) {
    instance_norm(v, zeros<double>(4), ones<double>(4));
    return v;
  };
  check_error([&] { on_replicas(tracked, x, 2, 2); }, {"instance_norm", "split"});
}

TEST_CASE("spatial operations name the values that they refuse") {
  const Real x = scattered({1, 2, 2, 3, 3});
  const Real w = scattered({2, 2, 3, 1, 1});
  const Real image = select(x, 0, 0);
  check_error<ShapeError>([&] { conv3d(x, w); }, {"conv3d", "(3, 1, 1)", "(2, 3, 3)"});
  check_error<ShapeError>([&] { conv3d(x, w, {}, {1, 1}); }, {"stride is [1, 1]", "or 3"});
  check_error<ShapeError>([&] { conv3d(x, w, {}, 1, {-1, 0, 0}); }, {"padding is -1"});
  check_error<ShapeError>([&] { conv3d(flatten(x, 2), w); }, {"[1, 2, 18]", "depth, height"});
  check_error<ShapeError>([&] { conv_transpose1d(flatten(x, 2), flatten(w, 2), {}, 2, 0, 2); },
                          {"conv_transpose1d", "output_padding is 2", "stride, 2"});
  check_error([] { nn::Conv3d<double>(1, 1, 3, {.stride = {2, 1, 1}, .padding = "same"}); },
              {"Conv3d", "stride above 1"});
  check_error<ShapeError>([&] { max_pool3d(x, 3); }, {"max_pool3d", "(3, 3, 3)", "(2, 3, 3)"});
  check_error([&] { avg_pool3d(x, 1, 1, 0, false, true, 0); }, {"avg_pool3d", "divisor_override"});
  check_error<ShapeError>([&] { adaptive_max_pool3d(x, 0); }, {"output_size is 0"});
  check_error<ShapeError>([&] { pixel_shuffle(x, 2); }, {"2 channels", "multiple of 4"});
  check_error<ShapeError>([&] { pixel_unshuffle(x, 2); }, {"[1, 2, 2, 3, 3]", "downscale_factor"});
  check_error<ShapeError>([&] { nn::ReflectionPad2d(3)(image); }, {"too short", "3 elements"});
  check_error<ShapeError>([&] { nn::ReflectionPad2d({1, 1})(image); }, {"padding is [1, 1]"});
  check_error<ShapeError>([&] { instance_norm(flatten(x, 1)); }, {"[1, 36]", "one value"});
  check_error([&] { instance_norm(x, {}, {}, {}, {}, false); }, {"use_input_stats = true"});
  check_error<ShapeError>([&] { nn::BatchNorm3d<double>(2)(image); }, {"BatchNorm3d", "depth"});
  check_error([&] { dropout2d(x, 2); }, {"dropout2d", "p is 2"});
  check_error([&] { stochastic_depth(x, 0.5, "rows"); }, {"'rows'", "row or batch"});
}

TEST_CASE("layers that are aliases print under their public names") {
  CHECK(summary(nn::MaxPool3d({1, 2, 2}, {.padding = 1}))
            .find("MaxPool3d(kernel_size=(1, 2, 2), padding=1)") == 0);
  CHECK(summary(nn::PixelShuffle(3)).find("PixelShuffle(upscale_factor=3)") == 0);
}

}  // namespace lockstep::test::ops::spatial
