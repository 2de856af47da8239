#include "ops/attention_support.hpp"
#include "sharding/support.hpp"

namespace lockstep::test::ops::sharding::attention_rule {

using attention::in_each_form;

Real self_attention(X x, const AttentionOptions& options = {}) {
  return scaled_dot_product_attention(x, sin(x), cos(x), options);
}

/// Also compares the gradient of the input, for which backward must draw the same dropout again.
void check_both_passes(const Function& f, const Shape& shape = input_shape) {
  const Real x = scattered(shape).requires_grad(true);
  in_each_form([&] {
    manual_seed(1);
    const Real expected = f(Net{}, x);
    const Real expected_gradient = grad(sum(square(expected)), x);
    for (const int devices : {1, 3, 4}) {
      INFO(devices, " devices");
      DataParallel net(Net{}, {.devices = replicas(devices)});
      manual_seed(1);
      Real y;
      CHECK(warnings_from([&] { y = net.run(f, x); }) == "");
      attention::check_close(y, expected, 1e-13);
      attention::check_close(grad(sum(square(y)), x), expected_gradient, 1e-12);
    }
  });
}

TEST_CASE("attention's dropout is one device's, wherever the rows lie") {
  check_both_passes([](N, X x) { return self_attention(x, {.dropout_p = 0.4}); });
  check_both_passes(
      [](N, X x) {
        return transpose(self_attention(transpose(x, 0, 1), {.dropout_p = 0.4, .is_causal = true}),
                         0, 1);
      },
      {4, 2, 3, 2});
  check_both_passes([](N, X x) {
    const Reals halves = chunk(self_attention(lockstep::cat({x, x * 2}), {.dropout_p = 0.4}), 2);
    return halves[0] - halves[1];
  });
  // These queries fill more than one block, and a later draw must still be one device's.
  check_both_passes(
      [](N, X x) {
        const Real key = narrow(x, 1, 0, 2);
        return dropout(scaled_dot_product_attention(x, key, key, {.dropout_p = 0.4}));
      },
      {4, 260, 1});
}

TEST_CASE("any of attention's inputs may hold the rows") {
  check_both_passes([](N net, X x) {
    return scaled_dot_product_attention(Real(net.w), transpose(x, 1, 2), transpose(x, 1, 2),
                                        {.dropout_p = 0.4});
  });
  check_both_passes([](N net, X x) { return self_attention(x, {.attn_mask = net.w}); });
  check_both_passes([](N, X x) { return self_attention(x, {.attn_mask = narrow(x, 2, 0, 2)}); });
  check_both_passes([](N, X x) {
    const Tensor<bool> lower = tril(ones_beside(x, {2, 2})) > 0;
    return self_attention(x, {.attn_mask = lower}) +
           self_attention(x, {.attn_mask = narrow(x, 2, 1, 2) > 0});
  });
}

TEST_CASE("grouped queries may have the batch merged with their heads") {
  check_both_passes(
      [](N, X x) {
        const Real key = select(x, 1, 0);
        const Real y = scaled_dot_product_attention(flatten(x, 0, 1), key, key,
                                                    {.dropout_p = 0.4, .enable_gqa = true});
        return reshape(y, {x.size(0), -1});
      },
      {4, 2, 3, 2});
  check_refused(
      [](N, X x) {
        const Real key = arange<double>(6, x.device());
        return scaled_dot_product_attention(flatten(lockstep::stack({x, x}, 1), 0, 1),
                                            reshape(key, {2, 1, 3}), reshape(key, {2, 1, 3}),
                                            {.enable_gqa = true});
      },
      "give the batch a dimension of its own");
}

TEST_CASE("attention across the rows is refused") {
  const std::string cure = "keep the batch before the last two dimensions";
  check_refused([](N, X x) { return self_attention(transpose(x, 0, 1)); }, cure);
  check_refused([](N, X x) { return self_attention(transpose(x, 0, 2), {.dropout_p = 0.4}); },
                cure);
  check_refused(
      [](N net, X x) {
        return scaled_dot_product_attention(Real(net.w), select(x, 2, 0), select(x, 2, 1));
      },
      cure);
  // A mask of [batch, keys] has its rows where the queries are.
  check_says(
      [](N, X x) { return self_attention(x, {.attn_mask = select(narrow(x, 1, 0, 1), 2, 0) > 0}); },
      cure, scattered({4, 2, 3}));
}

}  // namespace lockstep::test::ops::sharding::attention_rule
