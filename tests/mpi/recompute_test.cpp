#include <algorithm>
#include <cstdlib>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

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

/// Returns the gradients, with zeros for one that is absent, and then the buffers.
std::vector<Reals> results_of(const WithInputs& trained) {
  std::vector<Reals> results;
  for (const auto& weight : trained.parameters()) {
    results.push_back(weight.grad() ? *weight.grad() : zeros_like(weight));
  }
  for (const AnyTensor& buffer : trained.buffers()) results.push_back(buffer.as<double>());
  return results;
}

TEST_CASE("random programs give one device's gradients, and the same bits when recomputed") {
  const Rows& rows = splits[0];
  const char* count = std::getenv("LOCKSTEP_TEST_PROGRAMS");
  for (int number = 0; number < (count != nullptr ? std::stoi(count) : 20); ++number) {
    CAPTURE(number);
    manual_seed(number);
    const Reals x = randn<double>({rows.total(), 3}, own_devices().front());
    WithInputs planned{.program = {.number = number}};
    planned.to(x.device())(x, unbind(x, 0));
    planned.program.state.is_planned = true;
    WithInputs bare = clone(planned);
    manual_seed(number);
    bare(x, unbind(x, 0)).backward();
    const std::vector<Reals> expected = results_of(bare);
    const auto bits_after_backward = [&](bool recomputes) {
      planned.program.recomputes = recomputes;
      DataParallel net(clone(planned), in_group());
      manual_seed(number);
      warnings_from([&] { net(rows.own(x), unbind(rows.own(x), 0)).backward(); });
      const std::vector<Reals> found = results_of(net.module());
      std::string bits;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const double scale = std::max(1.0, max(abs(expected[i])).item());
        check_same(found.at(i) / scale, expected[i] / scale);
        bits += bits_of(found[i]);
      }
      return bits;
    };
    const std::string plain = bits_after_backward(false);
    CHECK((bits_after_backward(true) == plain));
  }
}

}  // namespace lockstep::test::processes::recomputation
