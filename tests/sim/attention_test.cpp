#include "lockstep/lockstep.hpp"
#include "sim/gpus.hpp"

namespace lockstep::test::attention_test {

TEST_CASE("tiled attention's launches depend on its blocks of queries, and not on the batch") {
  for (const std::int64_t batch : {1, 3}) {
    const Tensor<float> x = ones({batch, 2, 260, 2}, gpu(0)).requires_grad(true);
    const Tensor<float> key = ones({batch, 1, 3, 2}, gpu(0)).requires_grad(true);
    const Tensor<float> value = ones_like(key).requires_grad(true);
    const Tensor<float> dy = ones_like(x);
    const std::int64_t start = sim::counters().launches;
    const Tensor<float> y = scaled_dot_product_attention(x, key, value);
    const std::int64_t middle = sim::counters().launches;
    grad(y, std::vector{x, key, value}, dy);
    // Each of the two blocks scales its queries, takes two products and a softmax, and is copied.
    CHECK(middle - start == 2 * 5);
    // Backward has five products and six other kernels for each block, and six kernels besides.
    // `grad` then copies its three results.
    CHECK(sim::counters().launches - middle == 2 * 11 + 6 + 3);
  }
}

}  // namespace lockstep::test::attention_test
