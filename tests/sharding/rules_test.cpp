#include "sharding/support.hpp"

namespace lockstep::test::ops::sharding {

TEST_CASE("reshapes that keep the rows apart are followed on shards of any size") {
  check_like_one_device([](N, X x) { return reshape(x, {x.size(0), -1}); });
  check_like_one_device([](N, X x) { return reshape(x, {-1, 3}); });
  check_like_one_device([](N, X x) { return reshape(tanh(flatten(x, 0, 1)), {x.size(0), 1, 6}); });
  check_like_one_device([](N, X x) { return reshape(transpose(x, 0, 1), {2, -1}); });
  check_like_one_device([](N, X x) { return reshape(transpose(x, 0, 1), {-1, x.size(0), 3, 1}); });
  check_like_one_device([](N, X x) { return reshape(unsqueeze(x, 0), {1, x.size(0), 6}); });
  check_like_one_device([](N, X x) { return flatten(unsqueeze(x, 0), 0, 1); });
}

TEST_CASE("reshapes that interleave rows are refused, though a single row hides it") {
  check_refused([](N, X x) { return reshape(transpose(x, 0, 1), {-1, 3}); }, "reshape");
  check_refused([](N, X x) { return reshape(transpose(x, 0, 2), {-1, 1}); }, "reshape");
  check_refused([](N, X x) { return reshape(x, {-1, 4}); }, "reshape");
  check_refused([](N, X x) { return flatten(transpose(x, 0, 1)); }, "flatten");
}

TEST_CASE("squeeze spares a shard's single row, but not a whole batch of one") {
  check_like_one_device([](N, X x) { return squeeze(x); }, scattered({3, 4, 1, 1}));
  check_like_one_device([](N, X x) { return squeeze(x, 0); }, scattered({1, 4, 1}));
}

TEST_CASE("a learned value may be expanded to the rows") {
  check_like_one_device([](N net, X x) {
    return cat({expand(reshape(net.w, {1, 2, 1}), {x.size(0), -1, -1}), x}, 2);
  });
  check_like_one_device([](N net, X x) {
    return tanh(expand(net.w, {x.size(0), 2}).contiguous() * net.w) + sum(x, 2);
  });
  check_like_one_device([](N net, X x) { return expand_as(net.w, sum(x, 2)); });
  check_like_one_device([](N, X x) {
    return gather(x, 1, expand(whole(labels({1, 0, 1}).to(x.device())), {x.size(0), 1, 3}));
  });
}

TEST_CASE("operations along the rows are refused by name on any number of devices") {
  check_refused([](N, X x) { return x - mean(x, 0); }, "batch_mean(x, {0})");
  check_refused([](N, X x) { return x / sum(x); }, "batch_sum");
  check_refused([](N, X x) { return softmax(x, 0); }, "softmax");
  check_refused([](N, X x) { return narrow(x, 0, 0, 1); }, "narrow");
  check_refused([](N, X x) { return cat({x, whole(ones_beside(x, {1, 2, 3}))}); }, "cat");
  check_refused([](N, X x) { return x * max(x); }, "max");
  check_refused([](N, X x) { return sum(x, {1, 2}) + sum(x, {1, 2}, true); }, "add");
  check_refused([](N, X x) { return matmul(sum(x, 2), transpose(sum(x, 2), 0, 1)); }, "matmul");
  check_refused([](N, X x) { return batch_sum(sqrt(sum(square(x)))); }, "sqrt");
  check_refused([](N, X x) { return batch_sum(sum(x) + 1); }, "add");
  check_refused([](N, X x) { return batch_sum(x, {1}); }, "dimension 0");
  check_refused([](N, X x) { return all_gather(sum(x, 0)); }, "batch_sum");
  check_refused([](N, X x) { return gather(x, 1, whole(zeros<std::int64_t>({1, 1, 1}))); },
                "gather");
}

TEST_CASE("sums over a shard stay sums under linear steps") {
  check_like_one_device(
      [](N net, X x) { return batch_sum(matmul(net.w, sum(x, 0)) / 2 - sum(x), {}); });
  check_like_one_device(
      [](N, X x) { return batch_mean(matmul(transpose(flatten(x, 1), 0, 1), flatten(x, 1))); });
}

TEST_CASE("a loss in a loop over samples is a sum of local terms") {
  check_like_one_device([](N net, X x) {
    Real total = zeros<double>({}, x.device());
    for (const Real& sample : split(local(sum(x, 2)), 1)) {
      total += mse_loss(sample, net.w, {Reduction::sum});
    }
    return batch_sum(total);
  });
}

TEST_CASE("a custom operation has rows only if it says so") {
  const auto forward = [](X x) { return x * x; };
  const auto backward = [](X gradient, X x) { return 2 * gradient * x; };
  check_like_one_device(
      [&](N, X x) { return custom_op("own", forward, backward, {.is_rowwise = true})(x); });
  check_refused([&](N, X x) { return x + custom_op("own", forward, backward)(x); },
                ".is_rowwise = true");
  check_refused(
      [&](N, X x) { return custom_op("own", [](X v) { return batch_sum(v); }, backward)(x); },
      "inside own");
}

}  // namespace lockstep::test::ops::sharding
