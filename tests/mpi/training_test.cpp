#include "mpi/world.hpp"

namespace lockstep::test::processes::training {

TEST_CASE("a group trains as one device does, whatever each process's rows and seed") {
  Twins twins;
  check_same_state(twins.wrapped, twins.bare);
  // A second round overlaps the sums with backward, since its shapes are familiar.
  for (std::uint64_t step = 0; step < 2 * splits.size(); ++step) {
    twins.step(step, splits[step % splits.size()]);
  }
}

TEST_CASE("a process may list a device twice") {
  DataParallelOptions options = in_group();
  options.devices.push_back(options.devices.front());
  Twins twins(options);
  for (const Rows& rows : splits) twins.step(3, rows);
}

TEST_CASE("metrics cover the group, and gathered rows are the process's own") {
  Twins twins;
  twins.step(0);
  twins.wrapped.eval();
  twins.bare.eval();
  const NoGrad no_grad;
  for (const Rows& rows : splits) {
    const Batch batch = batch_of(rows.total(), 5);
    const auto [own, all, right, size] = twins.wrapped.run(
        [](Net& net, const Tensor<double>& images, const Tensor<std::int64_t>& labels) {
          const Tensor<double> logits = net(images);
          return std::tuple(logits, all_gather(logits), accuracy(logits, labels), batch_size());
        },
        rows.own(batch.images), rows.own(batch.labels));
    const Tensor<double> logits = twins.bare(batch.images);
    check_same(own, rows.own(logits));
    check_same(all, logits);
    check_same(right, accuracy(logits, batch.labels));
    CHECK(size == rows.total());
  }
}

TEST_CASE("gradients accumulate over several calls and passes") {
  Twins twins;
  const auto passes = [](const auto& loss) {
    (loss(1, splits[0]) + 2 * loss(2, splits[1])).backward();
    loss(3, splits[2]).backward();
  };
  passes([&](std::uint64_t seed, const Rows& rows) {
    return group_loss(twins.wrapped, batch_of(rows.total(), seed), rows);
  });
  passes([&](std::uint64_t seed, const Rows& rows) {
    const Batch batch = batch_of(rows.total(), seed);
    return loss_of(twins.bare, batch.images, batch.labels);
  });
  twins.sgd.step();
  twins.bare_sgd.step();
  check_same_state(twins.wrapped, twins.bare);
}

TEST_CASE("a gradient penalty and a weight penalty count once") {
  const auto penalty = [](Net& net, Tensor<double> images) {
    images = images.detach().requires_grad(true);
    const Tensor<double> slope = grad(sum(tanh(net(images))), images, {.create_graph = true});
    return batch_mean(slope * slope);
  };
  for (const Rows& rows : splits) {
    Twins twins;
    const Tensor<double> images = batch_of(rows.total(), 7).images;
    const auto decay = [](const Net& net) { return sum(net.head.weight * net.head.weight); };
    manual_seed(8);
    (twins.wrapped.run(penalty, rows.own(images)) + decay(twins.wrapped.module())).backward();
    manual_seed(8);
    (penalty(twins.bare, images) + decay(twins.bare)).backward();
    twins.sgd.step();
    twins.bare_sgd.step();
    check_same_state(twins.wrapped, twins.bare);
  }
}

struct Experts {
  Parameter<double> common{full<double>({100}, 2)};
  Parameter<double> rare{full<double>({100}, 3)};
  Parameter<double> never{full<double>({100}, 5)};
  LOCKSTEP_MODULE(common, rare, never)
};

TEST_CASE("a parameter that one process uses gets its gradient on all, and an unused one none") {
  DataParallel net(Experts{}, in_group());
  const Rows& rows = splits[0];
  for (int user = 0; user <= last_rank(); ++user) {
    net.zero_grad();
    const auto loss = [uses_rare = rank() == user](Experts& experts, const Tensor<double>& x) {
      return batch_sum(uses_rare ? x * experts.common * experts.rare : x * experts.common);
    };
    net.run(loss, rows.own(ones<double>({rows.total(), 100}))).backward();
    const auto used = static_cast<double>(rows.counts.at(user));
    const auto others = static_cast<double>(rows.total()) - used;
    check_same(net.module().common.grad().value(), full<double>({100}, 3 * used + others));
    check_same(net.module().rare.grad().value(), full<double>({100}, 2 * used));
    CHECK(!net.module().never.grad().has_value());
  }
}

TEST_CASE("each process's inputs get their own rows of the gradient") {
  Twins twins;
  const Rows& rows = splits[0];
  Batch batch = batch_of(rows.total(), 9);
  const Tensor<double> own = rows.own(batch.images).detach().requires_grad(true);
  manual_seed(1);
  twins.wrapped.run(&loss_of, own, rows.own(batch.labels)).backward();
  manual_seed(1);
  loss_of(twins.bare, batch.images.requires_grad(true), batch.labels).backward();
  check_same(own.grad().value(), rows.own(batch.images.grad().value()));
}

TEST_CASE("a write reaches every process from the first") {
  Twins twins;
  {
    const NoGrad no_grad;
    twins.wrapped.module().head.bias.fill_(1 + rank());
    twins.bare.head.bias.fill_(1);
    twins.wrapped.update([](Net& net) { net.norm1.bias.fill_(0.5 + rank()); });
    twins.bare.norm1.bias.fill_(0.5);
  }
  twins.step(0);
}

TEST_CASE("per_process normalises by the process's rows, and evaluates as the first process") {
  const auto make = [](const nn::BatchNormOptions& options) {
    Net net = net_with_seed(1, options);
    net.dropped = 0;
    return net;
  };
  const auto total = [](Net& net, const Tensor<double>& x) { return batch_sum(tanh(net(x))); };
  const Rows rows{{4, 3, 5, 0}};
  const Tensor<double> images = batch_of(rows.total(), 2).images;
  DataParallel wrapped(make({.per_process = true}), in_group());
  const Tensor<double> loss = wrapped.run(total, rows.own(images));
  loss.backward();

  Net bare = make({});
  Net first = make({});
  first(narrow(images, 0, 0, rows.counts[0]));
  Tensor<double> expected = zeros<double>({}, images.device());
  for (int process = 0; process <= last_rank(); ++process) {
    expected =
        expected + total(bare, narrow(images, 0, rows.before(process), rows.counts.at(process)));
  }
  expected.backward();
  check_same(loss, expected);
  check_same(wrapped.module().conv.weight.grad().value(), bare.conv.weight.grad().value());
  check_same(wrapped.module().norm2.weight.grad().value(), bare.norm2.weight.grad().value());

  wrapped.eval();
  first.eval();
  check_same(wrapped(rows.own(images)), rows.own(first(images)));
  check_same_state(wrapped, first);
}

}  // namespace lockstep::test::processes::training
