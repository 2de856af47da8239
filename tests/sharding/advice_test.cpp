#include "sharding/support.hpp"

// Each test follows a message's advice, and gets what one device gives for the refused program.
namespace lockstep::test::ops::sharding {

TEST_CASE("the advice on a shard's sum gives one device's answer") {
  check_advice([](N, X x) { return sum(x, 0); }, "complete the sum with batch_sum(t, {})",
               [](N, X x) { return batch_sum(sum(x, 0), {}); });
  check_advice([](N, X x) { return x / sum(x); },
               "of shape [] is one shard's part of a sum, from sum",
               [](N, X x) { return x / batch_sum(sum(x), {}); });
  check_advice([](N, X x) { return sqrt(sum(square(x), 0)); }, "batch_sum(t, {}) before sqrt",
               [](N, X x) { return sqrt(batch_sum(sum(square(x), 0), {})); });
  check_advice([](N, X x) { return mse_loss(x, 0 * x, {Reduction::sum}); }, "from mse_loss",
               [](N, X x) { return batch_sum(mse_loss(x, 0 * x, {Reduction::sum}), {}); });
}

TEST_CASE("the advice on mixed rows gives one device's answer") {
  check_advice([](N, X x) { return x - mean(x, 0); }, "batch_mean(x, {0})",
               [](N, X x) { return x - batch_mean(x, {0}); });
  check_advice([](N, X x) { return mean(x); }, "batch_mean(x)",
               [](N, X x) { return batch_mean(x); });
  check_advice([](N, X x) { return x * max(x); }, "apply max to all_gather(x)",
               [](N, X x) { return x * max(all_gather(x)); });
  check_advice([](N, X x) { return x * softmax(x, 0); }, "own_rows",
               [](N, X x) { return x * own_rows(softmax(all_gather(x), 0)); });
  check_advice([](N, X x) { return matmul(x, transpose(x, 0, 1)); }, "all_gather to one factor",
               [](N, X x) { return matmul(x, transpose(all_gather(x), 0, 1)); }, column());
  check_advice([](N, X x) { return x - flatten(x); }, "applying all_gather to one",
               [](N, X x) { return x - all_gather(flatten(x)); }, column());
}

TEST_CASE("the advice on a local or replicated tensor gives one device's answer") {
  check_advice([](N, X x) { return local(x); }, "along(d, t) if it holds this replica's rows",
               [](N, X x) { return along(0, local(x)); });
  check_advice([](N, X x) { return sum(local(x), 0); }, "batch_sum(t, {}) if it is",
               [](N, X x) { return batch_sum(sum(local(x), 0), {}); });
  check_advice([](N net, X) { return local(Real(net.w)); }, "whole(t) if it is equal",
               [](N net, X) { return whole(local(Real(net.w))); });
  // On several devices the sizes differ, so only one device gets as far as this advice.
  check_error([] { run_on(1, [](N, X x) { return x * all_gather(x); }, column()); },
              {"own_rows(t, 0)"});
  check_like_one_device([](N, X x) { return x * own_rows(all_gather(x), 0); });
}

}  // namespace lockstep::test::ops::sharding
