#include "sim/training.hpp"

namespace lockstep::test::frozen_test {

TEST_CASE("only the trainable weights' gradients are all-reduced") {
  const nn::LinearOptions no_bias{.bias = false};
  nn::Sequential<float> model(nn::Linear<float>(8, 64, no_bias), nn::Linear<float>(64, 64, no_bias),
                              nn::Linear<float>(64, 8, no_bias));
  DataParallel net(model, {.devices = gpus({0, 1})});
  model.parameters()[1].requires_grad(false);
  const Tensor<float> loss = sum(net(randn<float>({4, 8})));
  sim::reset_counters();
  loss.backward();
  // Besides the two small matrices, the skip flags are summed.
  CHECK(sim::counters().bytes_in_collectives == (2 * 8 * 64 + 1) * sizeof(float));
}

}  // namespace lockstep::test::frozen_test
