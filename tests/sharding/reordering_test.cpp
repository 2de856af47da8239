#include "sharding/support.hpp"

namespace lockstep::test::ops::sharding::reordering_test {

TEST_CASE("flip, roll and repeat along the rows give one device's result") {
  check_like_one_device([](N, X x) { return lerp(x, roll(x, 1, 0), 0.3) * flip(x, {0, 2}); });
  check_like_one_device([](N, X x) { return roll(repeat(x, {2, 1, 2}), 5); });
  check_like_one_device([](N, X x) { return flip(cat({x, -x}), 0); });
  check_like_one_device(
      [](N net, X x) { return cat({repeat(net.w, {x.size(0), 1}), sum(x, 2)}, 1); });
  // The first sample is left out, so a shard may have no rows.
  check_like_one_device(
      [](N, X x) {
        return roll(repeat_interleave(x, cast<std::int64_t>(flatten(x) - 1), 0), 2, 0);
      },
      column());
  check_error([] { run_on(3, [](N, X x) { return roll(x, x.size(0), 0); }, column()); },
              {"roll", "batch_size()"});
}

TEST_CASE("what depends on the whole batch's values is the whole batch's") {
  check_like_one_device([](N, X x) { return cast<double>(one_hot(cast<std::int64_t>(x))); },
                        column());
  check_like_one_device([](N, X x) { return allclose(x, minimum(x, 3)) ? x : -x; }, column());
  const Reals sequences{reals({1}), reals({2, 3, 4}), reals({5, 6})};
  DataParallel net(Net{}, {.devices = replicas(2)});
  check_values(net.run([](N, const Reals& own) { return pad_sequence(own, false, -1); }, sequences),
               {3, 3}, {1, 2, 5, -1, 3, 6, -1, 4, -1});
}

TEST_CASE("other operations that mix rows are refused, with a cure that works") {
  check_advice([](N, X x) { return cumsum(x, 0); }, "apply cumsum to all_gather(x)",
               [](N, X x) { return own_rows(cumsum(all_gather(x), 0)); });
  check_advice([](N, X x) { return cast<double>(any(x > 1.9)); }, "batch_sum(mask) > 0",
               [](N, X x) { return cast<double>(batch_sum(x > 1.9) > 0); });
  check_advice([](N, X x) { return einsum("aij,bij->ab", x, x); }, "apply all_gather to one",
               [](N, X x) { return einsum("aij,bij->ab", x, all_gather(x)); });
  check_advice([](N, X x) { return einsum("bij,bkj->ik", x, x); }, "batch_sum(t, {})",
               [](N, X x) { return batch_sum(einsum("bij,bkj->ik", x, x), {}); });
  check_refused([](N, X x) { return sort(x, 0).values; }, "sort");
  check_refused([](N, X x) { return prod(x); }, "prod");
  check_refused([](N, X x) { return diag(flatten(x)); }, "diag");
  check_refused([](N, X x) { return normalize(x, 2, 0); }, "normalize");
  check_says([](N, X x) { return x * cumsum(ones_beside(x, {x.size(0), 1, 1}), 0); },
             "this replica's number of samples");
}

}  // namespace lockstep::test::ops::sharding::reordering_test
