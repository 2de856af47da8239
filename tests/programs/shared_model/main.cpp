// The loop is in the program and the model in a library, and the two see one runtime.

#include <cmath>
#include <cstdio>

#include "model.hpp"
#include "support/devices.hpp"

namespace ls = lockstep;

namespace {

void expect(const char* what, const ls::Tensor<double>& actual, double expected) {
  if (!(std::abs(actual.item() - expected) < 1e-12)) std::printf("%s is %g\n", what, actual.item());
}

}  // namespace

int main() {
  ls::DataParallel net(SharedModel{}, {.devices = ls::test::replicas(2), .shares = {1, 3}});
  ls::optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const auto x = ls::tensor<double>({1, 2, 3, 4});
  mean(net(x)).backward();
  sgd.step();
  net.run(&SharedModel::normalise, ls::tensor<double>({1, 2, 3, 6}, {4, 1}));
  for (int rank = 0; rank < 2; ++rank) {
    expect("the weight", net.replica(rank).w, 0.75);
    expect("the running mean", net.replica(rank).norm.running_mean, 0.3);
    expect("the running variance", net.replica(rank).norm.running_var, 0.9 + 0.1 * 14 / 3);
  }

  try {
    net.run(&SharedModel::normalise, ls::ones<double>({4, 5}));
    std::puts("the library's error was lost");
  } catch (const ls::ShapeError&) {  // NOLINT(bugprone-empty-catch)
  }

  const ls::NoGrad no_grad;
  net.run(
      [](SharedModel& m, const ls::Tensor<double>& rows) {
        if (m(rows).requires_grad()) std::puts("NoGrad did not reach the library");
      },
      x);
}
