#include "mpi/world.hpp"

namespace lockstep::test::processes::grad_scaler {

TEST_CASE("an overflow in one process skips the step in all, and their scales must be equal") {
  DataParallel net(nn::Linear<double>(1, 1, {.bias = false}), in_group());
  net.parameters().front() = ones<double>({1, 1});
  optim::SGD sgd(net.parameters(), {.lr = 1});
  optim::GradScaler scaler({.init_scale = 4, .growth_interval = 2});
  const auto backward = [&](double value) {
    sgd.zero_grad();
    const auto loss = [](auto& m, const Tensor<double>& x) { return batch_sum(m(x)); };
    scaler.scale(net.run(loss, full<double>({1, 1}, rank() == last_rank() ? value : 0))).backward();
  };
  std::vector<double> seen;
  for (const double value : {2.0, 1e308, 3.0, 4.0}) {
    backward(value);
    scaler.step(sgd);
    scaler.update();
    seen.insert(seen.end(), {net.module().weight.item(), scaler.get_scale()});
  }
  CHECK(seen == std::vector<double>{-1, 4, -1, 2, -4, 2, -8, 4});
  if (world().size() == 1) return;

  if (rank() == last_rank()) scaler.update(16);
  backward(1);
  check_error([&] { scaler.step(sgd); }, {"a scale of 4", "a scale of 16"});
  scaler.update(4);
  scaler.step(sgd);
  CHECK(net.module().weight.item() == -9);

  const Parameter<double> own = ones<double>({1});
  optim::SGD own_sgd({own});
  scaler.scale(sum(own)).backward();
  check_error([&] { scaler.step(own_sgd); }, {"this process alone"});
}

}  // namespace lockstep::test::processes::grad_scaler
