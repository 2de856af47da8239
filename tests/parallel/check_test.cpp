#include <atomic>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>

#include "lockstep/parallel/check_trace.hpp"
#include "parallel/check_support.hpp"

namespace lockstep::test::checking {

TEST_CASE_TEMPLATE("check_parallel passes a right network", T, float, double, bfloat16) {
  for (const std::int64_t rows : {2, 5, 13}) {
    CAPTURE(rows);
    manual_seed(rows);
    Classifier<T> model = Classifier<T>().to(device());
    const Tensor<T> x = randn<T>({rows, 1, 6, 6}, device()).requires_grad(true);
    const Labels y = three_classes(rows);
    check_passes(check_parallel(model, loss_of, x, y));

    const NoGrad no_grad;
    const auto predict = [](auto& m, const Tensor<T>& images, const Labels& labels) {
      const Tensor<T> scores = m(images);
      return std::tuple(scores, batch_sum(argmax(scores, 1) == labels).item(), batch_size());
    };
    check_passes(check_parallel(model.eval(), predict, x, y));
  }
}

TEST_CASE("check_parallel passes a ReLU and a maximum that rounding alone tips") {
  // The mean of these rows is each row's own first element but for rounding, which the split
  // decides. So the gradient through the ReLU and the pool differs by whole terms.
  int tipped = 0;
  for (int seed = 0; seed < 12; ++seed) {
    manual_seed(seed);
    const Tensor<float> half = randn({3, 8}, device());
    const Tensor<float> x =
        (cat({half, -half, zeros({1, 8}, device())}, 0) + 0.3).requires_grad(true);
    const auto f = [](Stateless&, const Tensor<float>& rows) {
      const Tensor<float> centred = rows - batch_mean(rows, {0});
      const Tensor<float> pairs = reshape(stack({centred, 0 * centred}, 2), {-1, 1, 8, 2});
      return batch_sum(relu(centred)) + batch_sum(max_pool2d(pairs, {1, 2}));
    };
    check_passes(check_parallel(Stateless{}, f, x));
    const auto gradient_on = [&](int count) {
      return grad(wrapped(Stateless{}, count).run(f, x), x);
    };
    // On some device lists, one split adds in the order of one device's kernel.
    for (const int count : {3, 7}) {
      tipped += max(abs(gradient_on(1) - gradient_on(count))).item() > 0.5 ? 1 : 0;
    }
  }
  CHECK(tipped > 0);
}

TEST_CASE_TEMPLATE("check_parallel passes large sums, and sums that cancel", T, float, bfloat16) {
  manual_seed(1);
  const auto totals = [](Stateless&, const Tensor<T>& x) {
    const Tensor<T> centred = x - batch_mean(x);
    return std::tuple(batch_sum(x), batch_sum(centred), batch_sum(sum(centred, 0), {}));
  };
  check_passes(check_parallel(Stateless{}, totals, rand<T>({3001, 3}, device()) + 0.1));
}

TEST_CASE_TEMPLATE("check_parallel finds a shard's size in arithmetic", T, float, double,
                   bfloat16) {
  const auto wrong = [](Stateless&, const Tensor<T>& x) { return batch_sum(x / x.size(0)); };
  check_fails(check_parallel(Stateless{}, wrong, column<T>()),
              {"check_parallel: with 4 rows split as 2 + 2, the result is 5, but 2.5 on one device",
               "It begins at div, in module Stateless, whose value is 2 at [3, 0], but 1 on one",
               "x.size(0)", "batch_size()"});
  const auto cured = [](Stateless&, const Tensor<T>& x) { return batch_sum(x / batch_size()); };
  check_passes(check_parallel(Stateless{}, cured, column<T>()));
}

/// Checks a network whose loss is off by the share `error` on every split.
template <class T>
CheckParallelResult check_with_error(double error) {
  manual_seed(2);
  const auto loss = [error](Classifier<T>& m, const Tensor<T>& x, const Labels& y) {
    const double factor = x.size(0) == batch_size() ? 1 : 1 + error;
    return cross_entropy(m(x), y) * factor;
  };
  return check_parallel(Classifier<T>().to(device()), loss, randn<T>({9, 1, 6, 6}, device()),
                        three_classes(9));
}

TEST_CASE("check_parallel's tolerances suit the element type") {
  check_fails(check_with_error<double>(1e-12), {"the result is", "begins at mul"});
  check_fails(check_with_error<float>(2e-4), {"the result is", "begins at mul"});
  check_fails(check_with_error<bfloat16>(0.12), {"the result is", "begins at mul"});
}

TEST_CASE("check_parallel sees a small difference beside a huge mask") {
  const auto masked = [](Stateless&, const Tensor<float>& x) {
    return cat({x / x.size(0), x * 0 - 1e9}, 1);
  };
  check_fails(check_parallel(Stateless{}, masked, column<float>()), {"begins at div"});
}

TEST_CASE_TEMPLATE("check_parallel finds labels and noise that start anew on each replica", T,
                   float, bfloat16) {
  manual_seed(3);
  const nn::Linear<T> encoder = nn::Linear<T>(3, 4).to(device());
  const Tensor<T> x = randn<T>({6, 3}, device()) * 2;
  const auto contrastive = [](nn::Linear<T>& m, const Tensor<T>& rows, bool is_cured) {
    const Tensor<T> h = m(rows);
    const Labels own = arange(rows.size(0));
    return cross_entropy(matmul(h, transpose(all_gather(h), 0, 1)),
                         is_cured ? own + batch_offset() : own);
  };
  check_fails(check_parallel(encoder, contrastive, x, false),
              {"begins at arange, in module Linear, whose value is 0 at [3], but 3 on one device",
               "batch_offset()"});
  check_passes(check_parallel(encoder, contrastive, x, true));

  const auto noisy = [](nn::Linear<T>& m, const Tensor<T>& rows, bool is_cured) {
    return m(rows + (is_cured ? randn_like(rows) : randn<T>(rows.shape())));
  };
  check_fails(check_parallel(encoder, noisy, x, false), {"begins at randn", "randn_like"});
  check_passes(check_parallel(encoder, noisy, x, true));
}

TEST_CASE("check_parallel finds a cache that is split by layers") {
  const std::vector<Reals> cache{column(), column() * 2, column() * 3, column() * 4};
  const auto summarise = [](Stateless&, const Reals& x, const std::vector<Reals>& layers) {
    Reals y = x;
    for (const Reals& layer : layers) y = y + whole(sum(layer));
    return y;
  };
  check_fails(check_parallel(Stateless{}, summarise, column(), cache),
              {"4 rows split as 2 + 2", "argument 2 is a std::vector", "along(0, vector)"});

  const auto attend = [](Stateless&, const Reals& x, const std::vector<Reals>& layers) {
    return x * layers.front();
  };
  check_fails(check_parallel(Stateless{}, attend, column(), cache),
              {"fails on one device", "argument 2 is a std::vector", "along(0, vector)"});
  check_passes(check_parallel(Stateless{}, attend, column(), along(0, cache)));
  check_fails(check_parallel(Stateless{}, attend, column(), std::vector(3, column())),
              {"fails on one device", "along(0, vector)"});

  const auto each = [](Stateless&, std::vector<Reals> samples) {
    for (Reals& sample : samples) sample = sample * 2;
    return samples;
  };
  check_passes(check_parallel(Stateless{}, each, cache));
}

struct Averager {
  LOCKSTEP_MODULE()

  Reals forward(const Reals& x) const {
    const Reals place = cast<double>(unsqueeze(arange(x.size(0)) + batch_offset(), 1));
    return (x + place) / x.size(0);
  }
};

struct Outer {
  Scale first;
  Averager second;
  LOCKSTEP_MODULE(first, second)

  Reals forward(const Reals& x) const { return first(second(dropout(first(x), 0.1))); }
};

TEST_CASE("check_parallel names the module, and passes over a difference that is made good") {
  const auto call = [](Outer& m, const Reals& x) { return m(x); };
  check_fails(check_parallel(Outer().to(device()), call, column()),
              {"begins at div, in module 'second' (Averager)"});
}

TEST_CASE("check_parallel names each kind of cause") {
  const auto check = [](const auto& function) {
    return check_parallel(Stateless{}, function, column());
  };
  check_fails(check([](Stateless&, const Reals& x) { return x.clone().div_(x.size(0)); }),
              {"begins at div_"});
  check_fails(check([](Stateless&, const Reals& x) { return x > x.size(0); }), {"begins at gt"});
  check_fails(check([](Stateless&, const Reals& x) { return x - local(mean(x)); }),
              {"begins at mean", "batch_mean"});
  check_fails(check([](Stateless&, const Reals& x) { return whole(sum(x)); }),
              {"begins at whole", "batch_sum"});
  check_fails(check([](Stateless&, Reals x) {
                for (std::int64_t i = x.size(0); i > 0; --i) x = x * 2;
                return x;
              }),
              {"calls of mul in module Stateless is 2 on replica 0, but 4 on one", "a loop"});
  check_fails(check([](Stateless&, const Reals& x) { return x.size(0); }),
              {"the result is 2, but 4 on one device", "on the host"});
  check_fails(check([](Stateless&, const Reals& x) { return std::to_string(x.size(0)); }),
              {R"(the result is "2", but "4" on one device)"});
  check_fails(check([](Stateless&, const Reals&) { return std::vector{1.0F}; }),
              {"the result has shape [2], but [1] on one device"});
  check_fails(check([](Stateless&, const Reals& x) { return x - mean(x); }),
              {"the call fails on one device", "batch_mean"});
}

struct Tracker {
  Parameter<double> w = reals({1});
  Buffer<double> seen = reals({0});
  LOCKSTEP_MODULE(w, seen)
};

TEST_CASE("check_parallel compares gradients, buffers and written arguments") {
  const Tracker model = Tracker().to(device());
  const auto wrong_gradient = [](Tracker& m, const Reals& x) {
    const Reals y = m.w * x;
    return y.detach() + (y - y.detach()) / x.size(0);
  };
  check_fails(check_parallel(model, wrong_gradient, column()),
              {"the gradient of 'w' is", "arises in backward"});
  const auto wrong_buffer = [](Tracker& m, const Reals& x) { m.seen.add_(x.size(0)); };
  check_fails(check_parallel(model, wrong_buffer, column()),
              {"buffer 'seen' after the call is 2, but 4 on one device", "begins at add_"});
  const auto wrong_argument = [](Tracker&, const Reals& x) { x.fill_(x.size(0)); };
  check_fails(check_parallel(model, wrong_argument, column()),
              {"argument 1 after the call is 2", "begins at fill_"});
}

TEST_CASE("check_parallel tries even, uneven and single-row splits, all on one device") {
  std::mutex mutex;
  std::set<std::pair<std::int64_t, std::int64_t>> shards;
  const auto note = [&](Scale&, const Reals& x) {
    const std::lock_guard lock(mutex);
    shards.emplace(batch_offset(), x.size(0));
    CHECK(x.device() == device(1));
  };
  const Scale model = Scale().to(device(1));
  check_passes(check_parallel(model, note, column()));
  CHECK(shards == decltype(shards){{0, 4}, {0, 2}, {2, 2}, {1, 3}, {0, 1}, {1, 1}, {2, 1}, {3, 1}});
  shards.clear();
  check_passes(check_parallel(model, note, along(0, zeros<double>({60}))));
  CHECK(shards ==
        decltype(shards){
            {0, 60}, {0, 30}, {30, 30}, {0, 10}, {10, 30}, {40, 20}, {0, 1}, {1, 58}, {59, 1}});

  // This is right on every split but that with one row to a replica.
  const auto squeezed = [](Scale&, const Reals& x) { return x * (x.size(0) > 1 ? 1 : 2); };
  check_fails(check_parallel(model, squeezed, column()), {"split as 1 + 3"});
}

TEST_CASE("check_parallel takes whole and transposed arguments, and calls with no rows") {
  const auto product = [](Stateless&, const Reals& a, const Reals& b) { return matmul(a, b); };
  check_passes(check_parallel(Stateless{}, product, whole(ones<double>({2, 3}, device())),
                              along(1, randn<double>({3, 5}, device()))));
  const auto noisy = [](Stateless&, const Reals& x) {
    return whole(batch_sum(rand<double>({})) + x);
  };
  check_fails(check_parallel(Stateless{}, noisy, whole(column())), {"on 2 replicas", "at rand"});
  check_passes(check_parallel(Scale().to(device()), mean_output, zeros<double>({0, 1})));
  check_passes(check_parallel(Scale().to(device()), mean_output, ones<double>({1, 1})));
}

TEST_CASE("check_parallel leaves the module, the arguments, captures and the random state") {
  Tracker model = Tracker().to(device());
  (3 * sum(model.w)).backward();
  const Parameter<double> captured = ones<double>({1}, device());
  const Reals scaled = captured * 2;
  const Reals x = column().requires_grad(true);
  const Reals scratch = column();
  manual_seed(4);
  const Reals next = rand<double>({3});
  manual_seed(4);
  const auto f = [&, owned = std::make_unique<int>(2)](Tracker& m, const Reals& a, const Reals& b) {
    m.seen.add_(1);
    b.mul_(*owned);
    return batch_sum(dropout(m.w * a * b) * scaled);
  };
  check_passes(check_parallel(model, std::cref(f), x, scratch));
  check_same(rand<double>({3}), next, 0);
  check_grad(model.w, {3});
  check_values(model.seen, {0}, 0);
  check_values(scratch, {1, 2, 3, 4}, 0);
  CHECK_FALSE(x.grad().has_value());
  CHECK_FALSE(captured.grad().has_value());
  sum(scaled).backward();
  check_grad(captured, {2});
}

TEST_CASE("check_parallel does not take a function's own randomness for rounding") {
  std::atomic<int> calls = 0;
  const auto drifting = [&](Stateless&, const Reals& x) { return x * ++calls; };
  check_fails(check_parallel(Stateless{}, drifting, column()),
              {"a second run on one device differs", "pass it as an argument"});
}

TEST_CASE("check_parallel prints its result, and is refused inside a replica") {
  std::ostringstream text;
  text << CheckParallelResult{} << '|' << CheckParallelResult{"why"};
  CHECK(text.str() == "check_parallel: the splits agree with one device|why");
  const auto nested = [](Scale& m, const Reals& x) {
    return bool(check_parallel(m, mean_output, x));
  };
  check_error([&] { wrapped(Scale{}).run(nested, column()); }, {"check_parallel", "from outside"});
}

TEST_CASE("the rows of several stretches are joined stretch by stretch") {
  // One device has [2, 6], in two stretches of three rows, of which the replicas have two and one.
  const std::vector<detail::HostValues> parts{{{2, 4}, DType::float64, {0, 1, 3, 4, 6, 7, 9, 10}},
                                              {{2, 2}, DType::float64, {2, 5, 8, 11}}};
  CHECK(detail::joined_rows(parts, {2, 6}, 1, 2).value().elements ==
        std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  CHECK_FALSE(detail::joined_rows(parts, {2, 7}, 1, 1).has_value());
  CHECK_FALSE(detail::joined_rows(parts, {3, 6}, 1, 1).has_value());
}

}  // namespace lockstep::test::checking
