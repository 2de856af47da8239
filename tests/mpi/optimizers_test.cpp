#include "mpi/world.hpp"

namespace lockstep::test::processes::optimizers {

TEST_CASE("LBFGS in a group searches as one device does, and refuses a process's own loss") {
  Twins twins;
  const optim::LBFGSOptions options{.max_iter = 2, .max_eval = 5, .line_search_fn = "strong_wolfe"};
  optim::LBFGS together(twins.wrapped.parameters(), options);
  optim::LBFGS alone(twins.bare.parameters(), options);
  const Batch batch = batch_of(splits[1].total(), 1);
  const auto closure = [&](bool is_wrapped) {
    manual_seed(2);
    (is_wrapped ? together : alone).zero_grad();
    const Tensor<double> loss = is_wrapped ? group_loss(twins.wrapped, batch, splits[1])
                                           : loss_of(twins.bare, batch.images, batch.labels);
    loss.backward();
    return loss.item();
  };
  together.step([&] { return closure(true); });
  alone.step([&] { return closure(false); });
  check_same_state(twins.wrapped, twins.bare);
  if (world().size() == 1) return;
  check_error([&] { together.step([&] { return closure(true) + rank(); }); }, {"a loss of"});
}

TEST_CASE("an own optimizer draws the first process's numbers, and fails on all processes") {
  Twins twins;
  twins.step(0);
  bool fails = false;
  const auto update = [&](optim::ParameterUpdate<double>& p) {
    p.weight += p[fails ? "absent" : "lr"] * randn_like(p.weight);
  };
  optim::CustomOptimizer together("Noise", twins.wrapped.parameters(), {{"lr", 1}}, update);
  optim::CustomOptimizer alone("Noise", twins.bare.parameters(), {{"lr", 1}}, update);
  manual_seed(rank());
  together.step();
  manual_seed(0);
  alone.step();
  check_same_state(twins.wrapped, twins.bare);
  if (world().size() == 1) return;
  fails = rank() == last_rank();
  check_error([&] { together.step(); }, {"'absent'"});
  check_error([&] { together.step(); }, {"load a checkpoint"});
}

}  // namespace lockstep::test::processes::optimizers
