#include "consumer.hpp"

float fit_slope(const lockstep::Tensor<float>& targets) {
  namespace ls = lockstep;
  const ls::Device device = targets.device();
  ls::DataParallel line(ls::nn::Linear<float>(1, 1, {.bias = false}),
                        {.devices = {device, device}});
  ls::optim::SGD sgd(line.parameters(), {.lr = 0.05});
  for (int step = 0; step < 20; ++step) {
    sgd.zero_grad();
    ls::mse_loss(line(inputs()), targets).backward();
    sgd.step();
  }
  return line.module().weight.item();
}
