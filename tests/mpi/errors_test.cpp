#include <functional>
#include <limits>
#include <stdexcept>

#include "mpi/world.hpp"

// After each of these errors the group is still in step.
namespace lockstep::test::processes::errors {

const std::string& last_process() {
  static const std::string name = "process " + std::to_string(last_rank());
  return name;
}

/// What the last process threw, and what the others are told.
void check_told(const std::function<void()>& action, const std::string& phrase) {
  check_error(action, {phrase, rank() == last_rank() ? "" : last_process() + " failed"});
}

TEST_CASE("processes that disagree on the model are all told the difference") {
  const std::int64_t width = rank() == last_rank() ? 5 : 4;
  check_error([&] { DataParallel(nn::Linear<double>(3, width), in_group()); },
              {"disagree on the model", "'weight'", "[4, 3]", last_process(), "[5, 3]"});
  check_error([&] { DataParallel(nn::Linear<double>(3, 4, {.bias = width == 4}), in_group()); },
              {"disagree on the model", "'bias'"});
  Twins().step(0);
}

TEST_CASE("processes that reach different collectives are all told which") {
  Twins twins;
  const auto branch = [is_odd = rank() == last_rank()](Net&, const Tensor<double>& x) {
    return is_odd ? batch_mean(x) : batch_sum(x);
  };
  check_error([&] { twins.wrapped.run(branch, ones<double>({4})); },
              {"the processes disagree", "batch_sum", last_process() + " reached batch_mean"});
  twins.step(0);
}

TEST_CASE("a process that has no memory for the result of all_gather tells the others at once") {
  Twins twins;
  const Device own = own_devices().back();
  // Only the first process has many rows, so the last has room for its own and not for all.
  const Tensor<double> rows = zeros<double>({rank() == 0 ? 4 << 20 : 4}, own_devices().front());
  empty_cache();
  if (rank() == last_rank()) set_memory_limit(own, memory_stats(own).reserved_bytes + (8U << 20U));
  const auto gather = [](Net&, const Tensor<double>& x) { return sum(all_gather(x)); };
  check_told([&] { twins.wrapped.run(gather, rows); }, "memory");
  set_memory_limit(own, std::numeric_limits<std::size_t>::max());
  twins.step(0);
}

TEST_CASE("a process that gives backward a bad gradient tells the others") {
  Twins twins;
  const Tensor<double> loss = group_loss(twins.wrapped, batch_of(splits[0].total(), 0));
  const Shape shape = rank() == last_rank() ? Shape{2} : Shape{};
  check_told([&] { loss.backward(ones<double>(shape, loss.device())); }, "[2]");
  Twins().step(0);
}

TEST_CASE("processes that call different wrappers are told, however alike those are") {
  Twins twins;
  Twins others;
  const Batch batch = batch_of(splits[0].total(), 0);
  check_error([&] { group_loss(rank() == 0 ? twins.wrapped : others.wrapped, batch); },
              {"the processes disagree", "a call of wrapper"});
  twins.step(0);
}

TEST_CASE("a list of devices that is new to one process only is refused") {
  const Twins twins;
  DataParallelOptions options = in_group();
  if (rank() == 0) options.devices.resize(1);
  check_error([&] { const Twins other(options); }, {"the processes disagree", "a new list"});
}

TEST_CASE("an exception in one process reaches all, and its writes leave no difference") {
  Twins twins;
  const auto write_and_throw = [throws = rank() == last_rank()](Net& net, const Tensor<double>& x) {
    if (throws) throw std::runtime_error("a broken sample");
    net.norm1.running_mean.fill_(3);
    return batch_sum(x);
  };
  check_told([&] { twins.wrapped.run(write_and_throw, ones<double>({4})); }, "a broken sample");
  twins.bare.norm1.running_mean.fill_(3);
  twins.step(0);

  const auto change = [](Net& net) {
    if (rank() == last_rank()) throw Error("a broken update");
    net.head.bias.detach().fill_(2);
  };
  check_told([&] { twins.wrapped.update(change); }, "a broken update");
  twins.bare.head.bias.detach().fill_(2);
  twins.step(1);
}

TEST_CASE("bad arguments in one process stop the call in all") {
  Twins twins;
  const Batch batch = batch_of(4, 0);
  const std::int64_t labels = rank() == last_rank() ? 3 : 4;
  check_told([&] { twins.wrapped.run(&loss_of, batch.images, narrow(batch.labels, 0, 0, labels)); },
             "the batch size is 4");
  twins.step(0);
}

TEST_CASE("a bad label in one process changes the weights in none") {
  Twins twins;
  Batch batch = batch_of(splits[0].total(), 0);
  narrow(batch.labels, 0, splits[0].total() - 1, 1).fill_(9);
  const auto step = [&] {
    group_loss(twins.wrapped, batch).backward();
    twins.sgd.step();
    for (const Device device : own_devices()) synchronize(device);
  };
  // A GPU finds the fault after the hosts have gone on, and tells the others' optimizers itself.
  if (device().is_cpu() || rank() == last_rank()) {
    check_error(step, {"label 9"});
  } else {
    step();
  }
  check_same(twins.wrapped.module().head.weight, twins.bare.head.weight);
  check_same(twins.wrapped.module().conv.weight, twins.bare.conv.weight);
}

TEST_CASE("a failure in one process's backward spoils the gradients in all") {
  Twins twins;
  const Batch batch = batch_of(splits[0].total(), 0);
  const Tensor<double> loss = group_loss(twins.wrapped, batch);
  if (rank() == last_rank()) batch.images.fill_(0);
  check_told([&] { loss.backward(); }, "in place");
  check_error([&] { twins.sgd.step(); }, {"the last backward failed"});
}

TEST_CASE("a step that the processes would take differently is taken by none") {
  Twins twins;
  group_loss(twins.wrapped, batch_of(splits[0].total(), 0)).backward();
  if (rank() == last_rank()) twins.sgd.set_lr(0.25);
  check_error([&] { twins.sgd.step(); }, {"a step of SGD", "lr 0.1,", "lr 0.25,"});
  if (rank() == last_rank()) twins.sgd.set_lr(0.100000001);
  check_error([&] { twins.sgd.step(); }, {"lr 0.1,", "lr 0.100000001,"});
  check_same(twins.wrapped.module().head.weight, twins.bare.head.weight);
}

TEST_CASE("a loss of gathered rows is refused, since they are one process's") {
  Twins twins;
  const Batch batch = batch_of(4, 0);
  check_error([&] { cross_entropy(twins.wrapped(batch.images), batch.labels).backward(); },
              {"compute the loss inside run()"});
}

TEST_CASE("a GPU that two processes list is named") {
  if (!device().is_cuda()) return;
  const mpi::Group group;
  const Device gpu = device(rank() == last_rank() ? 0 : rank());
  check_error([&] { const Twins twins({.devices = {gpu}, .group = group}); },
              {"cuda:0 of process 0 and cuda:0 of " + last_process(), "the same GPU"});
}

}  // namespace lockstep::test::processes::errors
