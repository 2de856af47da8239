#include "sharding/support.hpp"

// Tensors that are made inside a replica, and shared ones that are given the shard's size.
namespace lockstep::test::ops::sharding {

TEST_CASE("a shared term in a shard's sum is not counted for each replica in silence") {
  const auto penalty = [](N net, X x) {
    Real total = zeros_beside(x);
    total += sum(square(net.w));
    return total;
  };
  check_advice([&](N net, X x) { return batch_sum(sum(x) + penalty(net, x)); },
               "add that term after the sum",
               [&](N net, X x) { return batch_sum(sum(x)) + penalty(net, x); }, column());
  check_advice([](N, X x) { return batch_sum(ones_beside(x) + sum(x)); },
               "add that term after the sum",
               [](N, X x) { return ones_beside(x) + batch_sum(sum(x)); }, column());
  check_advice([&](N net, X x) { return batch_sum(penalty(net, x)); }, "write whole(t)",
               [&](N net, X x) { return batch_sum(whole(penalty(net, x))); });
  check_advice([](N, X x) { return all_gather(ones_beside(x, {5})); }, "write whole(t)",
               [](N, X x) { return all_gather(whole(ones_beside(x, {5}))); });
  check_says([](N, X x) { return batch_sum(2 * (sum(x) - 3 * ones_beside(x))); }, "once for each");
  check_says([](N, X x) { return batch_sum(ones_beside(x).add_(sum(x))); }, "once for each");
  check_says([&](N net, X x) { return grad(sum(x) + penalty(net, x), Real(net.w)); },
             "once for each");
}

TEST_CASE("a count made on the host is each replica's own term") {
  const auto count = [](X x) { return full<double>({}, x.size(0), x.device()); };
  for (const int devices : device_counts) {
    CHECK(run_on(devices, [&](N, X x) { return batch_sum(count(x)); }, column()).item() == 4);
    CHECK(run_on(
              devices, [&](N, X x) { return batch_sum(sum(x) + count(x)); }, column())
              .item() == 14);
  }
  CHECK(messages_from([&] { run_on(3, [&](N, X x) { return batch_sum(count(x)); }, column()); }) ==
        "");
  check_like_one_device([&](N, X x) { return batch_sum(local(count(x))); });
  check_like_one_device([&](N, X x) { return batch_sum(sum(x) + local(count(x))); });
  check_like_one_device([](N, X x) {
    const Real own = zeros<double>({}, Device());
    *own.data() = static_cast<double>(x.size(0));
    return batch_sum(sum(x) + own.to(x.device()) - local(zeros_beside(x)));
  });
}

TEST_CASE("a total of mean losses is the whole batch's, with or without batch_sum") {
  const auto total = [](X x) {
    Real losses = zeros_beside(x);
    losses += mse_loss(x, 0 * x);
    return losses;
  };
  for (const int devices : device_counts) {
    CHECK(run_on(devices, [&](N, X x) { return total(x); }, column()).item() == 7.5);
    CHECK(run_on(devices, [&](N, X x) { return batch_sum(total(x)); }, column()).item() == 7.5);
  }
  check_like_one_device([](N net, X x) {
    Real losses = zeros_beside(x);
    losses += 0.1 * sum(square(net.w));
    for (const Real& head : unbind(x, 1)) losses += cross_entropy(head, argmax(-head, 1));
    return batch_sum(losses) / 2;
  });
  check_like_one_device([](N, X x) {
    const Real losses = zeros_beside(x, {5});
    for (int i = 0; i < 3; ++i) select(losses, 0, i).add_(batch_mean(select(x, 2, i)));
    return losses;
  });
  check_like_one_device([](N, X x) {
    Real losses = zeros_beside(x, {1});
    const Real all = all_gather(flatten(x, 1));
    losses += cross_entropy(all, tensor<std::int64_t>({0, 1, 2, 3}, x.device()));
    return batch_sum(losses);
  });
  check_like_one_device([](N net, X x) {
    Real sums = zeros_like(Real(net.w));
    sums += sum(x, {0, 2});
    return batch_sum(sums, {});
  });
}

TEST_CASE("a constant table may weight a value of the whole batch") {
  const auto table = [](X x) { return tensor<double>({1, 2}, x.device()); };
  check_like_one_device([&](N, X x) { return batch_mean(x) * table(x); });
  check_like_one_device([&](N, X x) { return sum(batch_mean(x, {0, 2}) * softmax(table(x), 0)); });
  check_like_one_device([&](N net, X x) { return linear(table(x), net.w); });
  check_like_one_device([&](N, X x) { return batch_sum(sum(x, {0, 2}) * table(x), {}); });

  DataParallel net(Net{}, {.devices = replicas(3)});
  net.run([&](N own, X x) { return sum(own.w * table(x) * batch_sum(x)); }, column()).backward();
  check_values(*net.module().w.grad(), {1, 2}, {10, 20});
}

struct Tracker {
  Buffer<double> level{zeros<double>({})};
  LOCKSTEP_MODULE(level)
};

TEST_CASE("a constant may be written to a buffer only if all replicas made the same") {
  DataParallel net(Tracker{}, {.devices = replicas(3)});
  net.run([](Tracker& m, X x) { m.level.add_(batch_sum(x) * ones_beside(x)); }, column());
  CHECK(net.replica(2).level.item() == 10);
  check_error(
      [&] { net.run([](Tracker& m, X x) { m.level.add_(ones_beside(x) * x.size(0)); }, column()); },
      {"add_", "differ between the replicas", "batch_size()", "batch_sum(t, {})"});
}

TEST_CASE("a differing number that is written to a buffer is warned of, and the cures work") {
  const auto warnings_of = [](void (*write)(Tracker&, X), double first_level) {
    DataParallel net(Tracker{}, {.devices = replicas(3)});
    std::string warnings = warnings_from([&] { net.run(write, column()); });
    CHECK(net.replica(0).level.item() == first_level);
    return warnings;
  };
  // The first replica has the rows 1 and 2.
  check_mentions(warnings_of([](Tracker& m, X x) { m.level.fill_(max(x).item()); }, 2),
                 "fill_: a number that differs");
  check_mentions(warnings_of([](Tracker& m, X x) { unsqueeze(m.level, 0).add_(x.size(0)); }, 2),
                 "add_: a number that differs");
  CHECK(warnings_of([](Tracker& m, X x) { m.level.fill_(max(all_gather(x)).item()); }, 4) == "");
  CHECK(warnings_of([](Tracker& m, X) { m.level.add_(batch_size()); }, 4) == "");
}

TEST_CASE("both cures for a buffer's differing constant count the whole batch") {
  for (const int devices : device_counts) {
    DataParallel net(Tracker{}, {.devices = replicas(devices)});
    net.run(
        [](Tracker& m, X x) {
          m.level.add_(ones_beside(x) * batch_size());
          m.level.add_(batch_sum(local(ones_beside(x) * x.size(0)), {}));
        },
        column());
    CHECK(net.replica(devices - 1).level.item() == 8);
  }
}

TEST_CASE("a shared tensor whose host values differ between replicas is named") {
  const auto offset = [](X x) { return full<double>({}, batch_offset(), x.device()); };
  check_says([&](N, X x) { return offset(x); }, "from full, was made from host values that differ");
  check_says([&](N, X x) { return x * exp(offset(x)); }, "mul: a tensor from full was made");
  check_says([](N net, X) { return net.w * batch_offset(); }, "from mul");
  check_like_one_device([&](N, X x) {
    return x + reshape(local(arange<double>(x.size(0), x.device())) + local(offset(x)), {-1, 1, 1});
  });
}

TEST_CASE("a tensor with the shard's size does not pass for a shared one in silence") {
  const auto rows = [](N net, X x) { return expand(net.w, {x.size(0), -1}); };
  const auto real_rows = [](N net, X x) { return expand_as(net.w, sum(x, 2)); };
  check_advice(rows, "expand_as", real_rows);
  check_advice([&](N net, X x) { return batch_sum(rows(net, x)); }, "expand_as",
               [&](N net, X x) { return batch_sum(real_rows(net, x)); });
  check_advice([&](N net, X x) { return sum(x, 2) + randn_like(rows(net, x)); }, "expand_as",
               [&](N net, X x) { return sum(x, 2) + randn_like(real_rows(net, x)); });
  check_advice([&](N net, X x) { return x * sum(tanh(rows(net, x))); }, "batch_sum",
               [&](N net, X x) { return x * batch_sum(tanh(real_rows(net, x))); });
  check_advice([](N, X x) { return x / sum(ones_beside(x, {x.size(0)})); }, "ones_like",
               [](N, X x) { return x / batch_sum(ones_like(sum(x, {1, 2}))); });
  check_says([](N, X x) { return zeros_beside(x, {x.size(0), 7}); }, "along(d, t)");
  check_says([](N, X x) { return arange<double>(x.size(0), x.device()); }, "along(d, t)");
  check_says([&](N net, X x) { return sum(x, 2) * softmax(rows(net, x), 0); }, "expand_as");
  check_says([&](N net, X x) { return x * sum(flatten(rows(net, x))); }, "expand_as");
  check_says([&](N net, X x) { return mse_loss(rows(net, x), net.w * 2, {Reduction::sum}); },
             "expand_as");
  check_says([](N net, X x) { return batch_sum(expand(net.w, {flatten(x).size(0), -1})); },
             "expand_as");
  // A size that only happens to be the shard's keeps its meaning, and the marker ends the warning.
  const auto fixed = [](N net, X) { return expand(net.w, {2, -1}); };
  CHECK(run_on(2, fixed, column()).shape() == Shape{2, 2});
  check_like_one_device([&](N net, X x) { return whole(fixed(net, x)); });
}

TEST_CASE("random numbers for a constant need to be told what it is") {
  const auto table = [](X x) { return tensor<double>({1, 2, 3}, x.device()); };
  check_advice([&](N, X x) { return x * dropout(table(x)); }, "write whole(t)",
               [&](N, X x) { return x * dropout(whole(table(x))); });
  const auto blank = [](X x) { return zeros_beside(x, x.shape()); };
  check_advice([&](N, X x) { return x + randn_like(blank(x)); }, "along(d, t)",
               [&](N, X x) { return x + randn_like(along(0, blank(x))); });
}

TEST_CASE("the gradient of a constant that met the rows is one shard's part") {
  const auto slope = [](X x) {
    const Real scale = ones_beside(x).requires_grad(true);
    return grad(mse_loss(x * scale, 0 * x), scale);
  };
  check_advice([&](N, X x) { return batch_sum(square(slope(x))); }, "batch_sum(t, {}) before mul",
               [&](N, X x) { return square(batch_sum(slope(x), {})); });
}

TEST_CASE("the gradient of a constant that may hold rows needs to be told whether it does") {
  const auto perturbed = [](X x, X blank) {
    const Real shift = blank.detach().requires_grad(true);
    return x + grad(mse_loss(x + shift, 0 * x), shift);
  };
  check_advice([&](N, X x) { return perturbed(x, zeros_beside(x, x.shape())); }, "along(d, t)",
               [&](N, X x) { return perturbed(x, along(0, zeros_beside(x, x.shape()))); });
  check_like_one_device([&](N, X x) { return perturbed(x, whole(zeros_beside(x, {2, 3}))); });
}

TEST_CASE("grad of a constant that holds a value of the whole batch needs to be told so") {
  const auto slope = [](X x, bool is_marked) {
    const Real rows = x.detach().requires_grad(true);
    const Real y = batch_mean(square(rows)) * ones_beside(x);
    return grad(is_marked ? whole(y) : y, rows);
  };
  check_advice([&](N, X x) { return slope(x, false); }, "write whole(t)",
               [&](N, X x) { return slope(x, true); });
}

TEST_CASE("own_rows takes a replica's rows of a gathered tensor") {
  const auto slice = [](X all, X x) { return narrow(all, 0, batch_offset(), x.size(0)); };
  check_advice([&](N, X x) { return slice(all_gather(x), x); }, "own_rows",
               [](N, X x) { return own_rows(all_gather(x)); });
  check_advice([&](N, X x) { return batch_sum(exp(slice(all_gather(x), x))); }, "own_rows",
               [](N, X x) { return batch_sum(exp(own_rows(all_gather(x)))); });
  check_says([&](N, X x) { return x * sum(slice(all_gather(x), x)); }, "own_rows");
  check_says(
      [&](N, X x) {
        const Real rows = x.detach().requires_grad(true);
        return grad(sum(square(slice(all_gather(rows), x))), rows);
      },
      "own_rows");
  check_says(
      [&](N, X x) {
        batch_norm(slice(all_gather(x), x), Real(), Real(), Real(), Real(), true);
        return x;
      },
      "batch_norm: a tensor from narrow");
  check_like_one_device([](N, X x) { return x * own_rows(softmax(all_gather(x), 0)); });
  check_like_one_device([](N, X x) { return own_rows(transpose(all_gather(x), 0, 2), -1); });
  check_like_one_device([](N, X x) { return own_rows(flatten(all_gather(x))) * flatten(x); });
  check_refused([](N, X x) { return own_rows(x); }, "give one that holds the whole batch");
  check_refused([](N, X x) { return own_rows(all_gather(x), 2); }, "equally many");

  const Real x = column().requires_grad(true);
  sum(run_on(
          3, [](N, X rows) { return own_rows(all_gather(rows) * batch_sum(rows)); }, x))
      .backward();
  check_values(*x.grad(), {4, 1}, {20, 20, 20, 20});
}

TEST_CASE("a captured tensor gets the same advice on one device as on several") {
  const Real table = tensor<double>({2}, device());
  nn::Linear<double> frozen(1, 1);
  frozen.to(device());
  for (const Function& f : {Function([&](N, X x) { return x * exp(table); }),
                            Function([&](N, X x) { return frozen(x); })}) {
    for (const int devices : {1, 3}) {
      check_mentions(messages_from([&] { run_on(devices, f, column()); }), "with whole(t)");
    }
  }
  check_like_one_device([&](N, X x) { return x * table.to(x.device()); });
  DataParallel net(frozen, {.devices = replicas(3)});
  CHECK(messages_from([&] {
          const auto scaled = [](auto& layer, X x, X own) { return layer(x) * 0 + x * own; };
          check_values(net.run(scaled, column(), whole(table)), {4, 1}, {2, 4, 6, 8});
        }) == "");
}

}  // namespace lockstep::test::ops::sharding
