#include <cstddef>
#include <tuple>
#include <vector>

#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/replica/device_mesh.hpp"
#include "mpi/world.hpp"

// In each of these programs the processes' graphs differ. The rows are 1, 2, …, n, and w is 3.
namespace lockstep::test::processes::gradients {

using Reals = Tensor<double>;
using Samples = std::vector<Reals>;

struct Scale {
  Parameter<double> w = full<double>({}, 3);
  LOCKSTEP_MODULE(w)
};

double sum_to(std::int64_t n) { return static_cast<double>(n * (n + 1)) / 2; }
double squares_to(std::int64_t n) { return static_cast<double>(n * (n + 1) * (2 * n + 1)) / 6; }

Reals own_numbers(const Rows& rows) {
  return rows.own(arange<double>(rows.total()).to(own_devices().front()) + 1);
}

void check_loss(Reals (*loss_from)(Scale&, const Reals&, const Samples&), const Rows& rows,
                double value, double slope) {
  DataParallel net(Scale{}, in_group());
  const Reals x = own_numbers(rows);
  const Reals loss = net.run(loss_from, x, unbind(x, 0));
  loss.backward();
  CHECK(loss.item() == value);
  CHECK(net.module().w.grad()->item() == slope);
}

TEST_CASE("grad of a replicated output goes back through collectives in every process") {
  const auto of_weight = [](Scale& m, const Reals& x, const Samples&) {
    const Reals total = batch_sum(m.w * x);
    return grad(total * total * total, m.w, {.create_graph = true});
  };
  const auto of_rows = [](Scale& m, const Reals& x, const Samples&) {
    const Reals scaled = m.w * x;
    return m.w * batch_sum(x * grad(square(batch_sum(scaled)), scaled));
  };
  const auto weighted = [](Scale& m, const Reals& x, const Samples&) {
    return grad(m.w * m.w, m.w, batch_sum(m.w * x), {.create_graph = true});
  };
  const auto again = [](Scale& m, const Reals& x, const Samples&) {
    const Reals scaled = m.w * x;
    const Reals total = batch_sum(scaled);
    const Reals slopes = grad(total * total * total, scaled, {.create_graph = true});
    return grad(sum(x * slopes), total, {.create_graph = true});
  };
  for (const Rows& rows : splits) {
    const double s = sum_to(rows.total());
    check_loss(again, rows, 18 * s * s, 6 * s * s);               // 6 w s²
    check_loss(of_weight, rows, 27 * s * s * s, 18 * s * s * s);  // 3 w² s³
    check_loss(of_rows, rows, 18 * s * s, 6 * s * s);             // w s times the constant 2 w s
    check_loss(weighted, rows, 18 * s, 12 * s);                   // 2 w² s
  }
}

Reals sum_of_products(const Samples& samples, const Reals& factor) {
  Reals total = zeros<double>({}, factor.device());
  for (const Reals& sample : samples) total = total + sample * factor;
  return total;
}

TEST_CASE("a process without samples runs the derivatives of collectives that only others use") {
  const auto twice = [](Scale& m, const Reals&, const Samples& samples) {
    const Reals total = sum_of_products(samples, batch_sum(sum_of_products(samples, m.w)));
    return batch_sum(total);
  };
  const auto slope = [](Scale& m, const Reals& x, const Samples& samples) {
    const Reals total = sum_of_products(samples, square(batch_sum(m.w * x)));
    return grad(total, m.w, {.create_graph = true});
  };
  for (const Rows& rows : splits) {
    const double s = sum_to(rows.total());
    check_loss(twice, rows, 3 * s * s, s * s);              // w s²
    check_loss(slope, rows, 6 * s * s * s, 2 * s * s * s);  // 2 w s³
  }
}

TEST_CASE("a process without samples runs an earlier call's collectives, if it keeps the result") {
  for (const Rows& rows : splits) {
    DataParallel net(Scale{}, in_group());
    const Reals scaled =
        net.run([](Scale& m, const Reals& x) { return x * batch_sum(m.w * x); }, own_numbers(rows));
    const auto total = [](Scale& m, const Samples& all) {
      return batch_sum(sum_of_products(all, m.w));
    };
    net.run(total, unbind(scaled, 0)).backward();
    const double s = sum_to(rows.total());
    CHECK(net.module().w.grad()->item() == 6 * s * s);  // The loss is w² s².
  }
}

TEST_CASE("the list of collective nodes does not grow when a step starts with a process's own") {
  DataParallel net(nn::BatchNorm1d<double>(1, {.per_process = true}), in_group());
  const auto& known =
      detail::replica_group_of(detail::var(net.module().weight)).mesh().collective_nodes;
  const std::size_t before = known.size();
  for (std::size_t step = 0; step < 2 * before + 8; ++step) {
    const Reals x = tensor<double>({1, 2}, {2, 1}).requires_grad(true);
    net.run([](auto& m, const Reals& rows) { return batch_sum(m(rows)); }, x).backward();
  }
  CHECK(known.size() <= 2);
}

TEST_CASE("processes that use different collectives' results get the gradient, or are told") {
  const auto choose = [is_first = rank() == 0](Scale& m, const Reals& x) {
    const Reals a = batch_sum(m.w * x);
    const Reals b = batch_sum(m.w * x * x);
    return std::tuple(batch_sum(x * (is_first ? a : b)), a, b);
  };
  const Rows& rows = splits[0];
  DataParallel net(Scale{}, in_group());
  const auto [loss, a, b] = net.run(choose, own_numbers(rows));
  loss.backward();
  const double s = sum_to(rows.total());
  const double first = sum_to(rows.counts[0]);
  CHECK(net.module().w.grad()->item() == first * s + (s - first) * squares_to(rows.total()));

  const Reals alone = std::get<0>(net.run(choose, own_numbers(rows)));
  check_error([&] { alone.backward(); }, {"did not use and has freed", "where()"});
}

}  // namespace lockstep::test::processes::gradients
