#include <algorithm>
#include <functional>
#include <memory>
#include <stdexcept>

#include "mpi/broken_groups.hpp"
#include "mpi/world.hpp"
#include "parallel/random_programs/program.hpp"
#include "support/warnings.hpp"

namespace lockstep::test::processes::recomputation {

using Reals = Tensor<double>;

/// Returns the loss of a recomputed network. The last process calls `fault` in its rerun.
Reals recomputed_loss(DataParallel<Net>& net, const Rows& rows,
                      const std::function<void()>& fault) {
  const auto run = [fault, is_last = rank() == last_rank()](Net& m, const Reals& x,
                                                            const Tensor<std::int64_t>& y) {
    const auto faulty = [=, &m, calls = std::make_shared<int>()](const Reals& images) {
      if (++*calls == 2 && is_last) fault();
      return loss_of(m, images, y);
    };
    return recompute(faulty, x);
  };
  const Batch batch = batch_of(rows.total(), 0);
  return net.run(run, rows.own(batch.images), rows.own(batch.labels));
}

std::string bits_of_state(const Net& net) {
  std::string bits;
  for (const Reals& x : net.state()) bits += bits_of(x) + (x.grad() ? bits_of(*x.grad()) : "");
  return bits;
}

TEST_CASE("a recomputed network gives the plain bits, whatever each process's rows") {
  for (const Rows& rows : splits) {
    DataParallel plain(net_with_seed(1), in_group());
    DataParallel recomputed(net_with_seed(1), in_group());
    group_loss(plain, batch_of(rows.total(), 0), rows).backward();
    recomputed_loss(recomputed, rows, [] {}).backward();
    CHECK((bits_of_state(recomputed.module()) == bits_of_state(plain.module())));
  }
}

TEST_CASE("a failure in one process's rerun spoils the gradients in all") {
  Twins twins;
  const Reals loss =
      recomputed_loss(twins.wrapped, splits[0], [] { throw std::domain_error("on purpose"); });
  check_error([&] { loss.backward(); }, {"on purpose"});
  check_error([&] { twins.sgd.step(); }, {"the last backward failed"});
  Twins().step(0);
}

TEST_CASE("a process that stalls in a rerun is named by the deadline" * doctest::skip()) {
  world();
  finalize_at_exit();
  const mpi::Group doomed({.timeout = patience});
  DataParallelOptions options = in_group(Seconds(3));
  options.devices.resize(1);
  options.group = doomed;
  DataParallel hasty(net_with_seed(1), options);
  const auto meet = [] { from_all("the second process waits here"); };
  const Reals loss = recomputed_loss(hasty, splits[0], meet);
  check_error<DeviceError>([&] { loss.backward(); },
                           {rank() == 0 ? "process 1 did not answer" : ""});
  if (rank() == 0) meet();
}

/// Gives a random program inputs that have gradients, which across processes only parameters can.
struct WithInputs {
  random_programs::Program program;
  Parameter<double> scale = randn<double>({3});
  Parameter<double> extra = randn<double>({2, 2});
  LOCKSTEP_MODULE(program, scale, extra)

  Reals forward(const Reals& x, std::vector<Reals> samples) {
    for (Reals& sample : samples) sample = sin(sample * scale);
    Reals total = sum(extra);
    for (const auto& [name, y] : program(x * scale, extra, samples))
      total = total + batch_sum(sin(y));
    return total;
  }
};

TEST_CASE("random programs give the same bits across processes when they are recomputed") {
  const Rows& rows = splits[0];
  int compared = 0;
  for (int number = 0; number < 20; ++number) {
    CAPTURE(number);
    manual_seed(number);
    const Reals x = randn<double>({rows.total(), 3}, own_devices().front());
    WithInputs planned{.program = {.number = number}};
    planned.to(x.device())(x, unbind(x, 0));
    planned.program.state.is_planned = true;
    // Even without recomputation, the processes may disagree on the graph that `grad` creates.
    const auto is_grad = [](const std::string& step) { return step.starts_with("grad"); };
    if (std::ranges::any_of(planned.program.steps, is_grad)) continue;
    ++compared;
    const auto bits_after_backward = [&](bool recomputes) {
      planned.program.recomputes = recomputes;
      DataParallel net(clone(planned), in_group());
      manual_seed(number);
      warnings_from([&] { net(rows.own(x), unbind(rows.own(x), 0)).backward(); });
      std::string bits;
      for (const auto& weight : net.parameters())
        bits += weight.grad() ? bits_of(*weight.grad()) : "";
      for (const AnyTensor& buffer : net.module().buffers()) bits += bits_of(buffer.as<double>());
      return bits;
    };
    const std::string expected = bits_after_backward(false);
    CHECK((bits_after_backward(true) == expected));
  }
  CHECK(compared >= 5);
}

}  // namespace lockstep::test::processes::recomputation
