// A user's whole program, of which the benchmark measures the rebuild time and the size.
#include <iostream>
#include <lockstep/lockstep.hpp>

namespace ls = lockstep;

struct Net {
  ls::nn::Conv2d<float> conv{1, 32, 3, {.padding = 1}};
  ls::nn::BatchNorm2d<float> norm{32};
  ls::nn::Linear<float> head{32 * 14 * 14, 10};
  LOCKSTEP_MODULE(conv, norm, head)

  ls::Tensor<float> forward(const ls::Tensor<float>& x) {
    return head(flatten(max_pool2d(relu(norm(conv(x))), 2), 1));
  }
};

int main() {
  ls::DataParallel net(Net{}, {.devices = ls::devices("auto")});
  ls::optim::SGD sgd(net.parameters(), {.lr = 0.05, .momentum = 0.9});
  const auto x = ls::randn<float>({8, 1, 28, 28});
  const auto y = ls::zeros<std::int64_t>({8}, net.output_device());
  sgd.zero_grad();
  auto loss = ls::cross_entropy(net(x), y);
  loss.backward();
  sgd.step();
  std::cout << loss.item() << '\n';
}
