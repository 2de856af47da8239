#include "sharding/support.hpp"

namespace lockstep::test::ops::sharding::lookups {

using namespace lockstep::indexing;

Labels rows_of(X x) { return arange(x.size(0)); }
/// A label below 2 for each row.
Labels labels_of(X x) { return argmax(x.index({Ellipsis, 0}), 1); }

TEST_CASE("arange pairs each row with its own index") {
  check_like_one_device([](N, X x) { return x.index({rows_of(x), labels_of(x)}); });
  check_like_one_device(
      [](N, X x) { return x.index({unsqueeze(rows_of(x), 1), 0, argmax(x, 2)}); });
  check_like_one_device([](N, X x) {
    return zeros_beside(x, {x.size(0), 5}).index_put_({rows_of(x), labels_of(x)}, 1);
  });
  const auto pairs = [](X x) {
    return matmul(flatten(x, 1), transpose(all_gather(flatten(x, 1)), 0, 1));
  };
  check_advice([&](N, X x) { return pairs(x).index({rows_of(x), rows_of(x)}); },
               "own_rows(arange(batch_size()))",
               [&](N, X x) { return pairs(x).index({rows_of(x), own_rows(arange(4))}); });
  check_refused([](N, X x) { return all_gather(x).index({rows_of(x), labels_of(x)}); }, "own_rows");
}

TEST_CASE("masks select rows in one device's order, or are refused") {
  check_like_one_device([](N, X x) { return x[labels_of(x) > 0]; });
  check_like_one_device([](N, X x) { return batch_mean(masked_select(x, x > 1)); });
  check_like_one_device([](N, X x) { return cast<double>(nonzero(x[x > 0] > 1)); });
  check_like_one_device([](N, X x) {
    const Tensor<bool> chosen = labels_of(x) > 0;
    return zeros_beside(x, x.shape()).index_put_({chosen}, sin(x[chosen]));
  });
  const auto turned = [](X x) { return transpose(x, 0, 1).clone(); };
  check_like_one_device([&](N, X x) { return turned(x).index_put_({turned(x) > 0}, 2); });
  check_refused([&](N, X x) { return turned(x)[turned(x) > 0]; }, "transpose the rows");
  check_refused([](N, X x) { return masked_select(cat({x, x}), cat({x, x}) > 0); }, "chunk");
}

TEST_CASE("other indices along the rows are refused") {
  check_refused([](N, X x) { return x[labels_of(x)]; }, "all_gather");
  check_refused([](N, X x) { return x[Slice(None, 9)]; }, "all_gather");
  check_refused([](N, X x) { return x[Slice(None, None, 2)]; }, "all_gather");
  check_refused([](N, X x) { return x.clone().index_put_({0}, 1); }, "how the batch is split");
  check_refused([](N, X x) { return index_add(x, 0, labels_of(x), x); }, "all_gather");
}

TEST_CASE("rows that are added to a table give a partial sum") {
  const auto table = [](X x) { return zeros_beside(x, {5, 2, 3}); };
  check_advice([&](N, X x) { return index_add(table(x), 0, labels_of(x), x); }, "batch_sum(t, {})",
               [&](N, X x) { return batch_sum(index_add(table(x), 0, labels_of(x), x), {}); });
  check_refused([&](N, X x) { return table(x).index_put_({labels_of(x)}, x); }, "all_gather");
}

TEST_CASE("rows that are assigned to a step keep their dimension, also on a shard of one row") {
  check_like_one_device([](N, X x) {
    Real steps = zeros_beside(x, {1, x.size(0), 2, 3});
    steps[0] = x;
    return steps;
  });
}

TEST_CASE("a differentiable write to an argument reaches the caller's graph") {
  const Function write = [](N net, X x) { return x.index_put_({Ellipsis, 0}, net.w * 3); };
  for (const int devices : device_counts) {
    DataParallel net(Net{}, {.devices = replicas(devices)});
    const Real leaf = scattered(input_shape).requires_grad(true);
    const Real x = leaf * 2;
    const Real y = net.run(write, x);
    (sum(x) + sum(y)).backward();
    check_values(*net.module().w.grad(), {1, 2}, {24, 24});
    check_values(sum(*leaf.grad(), {0, 1}), {3}, {0, 32, 32});
  }
  check_refused(write, "leaf", scattered(input_shape).requires_grad(true));
}

TEST_CASE("a write to a copy leaves its source alone on any split") {
  const Function copies[] = {[](N, X x) { return all_gather(x); },
                             [](N, X x) { return x.index({Slice(), 0}).contiguous(); }};
  for (const Function& copy : copies) {
    check_like_one_device([&](N net, X x) {
      const Real source = x * 2;
      copy(net, source).zero_();
      return source;
    });
  }
  const Function shared = [](N net, X x) {
    const Real table = whole(expand(net.w, {4, 2})).clone();
    all_gather(table).zero_();
    own_rows(table).copy_(x.index({Ellipsis, 0}));
    return table - net.w;
  };
  for (const int devices : device_counts) {
    check_values(run_on(devices, shared, scattered(input_shape)), {4, 2}, Values(8));
  }
}

TEST_CASE("a result that has an argument's memory takes no differentiable write") {
  const Real x = column().requires_grad(true) * 2;
  const Real y = run_on(1, [](N, X rows) { return flatten(rows); }, x);
  check_error([&] { y.mul_(3); }, {"mul_", "an argument of the parallel call", "clone()"});
  // Once the argument is gone, the result may be written to, also by the next call.
  const Real leaf = column().requires_grad(true);
  Real state = leaf * 1;
  for (int i = 0; i < 2; ++i) state = run_on(1, [](N, X rows) { return rows.mul_(3); }, state);
  check_values(grad(sum(state), leaf), {4, 1}, {9, 9, 9, 9});
}

}  // namespace lockstep::test::ops::sharding::lookups
