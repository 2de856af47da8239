#include <functional>

#include "mpi/world.hpp"
#include "support/warnings.hpp"

// The sharding rules hold between processes as they do between one process's replicas.
namespace lockstep::test::processes::shardings {

using Real = Tensor<double>;

struct Stateless {
  LOCKSTEP_MODULE()
};

Real run_in_group(const std::function<Real(const Real&)>& f, const Real& own_rows) {
  DataParallel net(Stateless{}, in_group());
  return net.run([&](Stateless&, const Real& x) { return f(x); }, own_rows);
}

TEST_CASE("processes compare the host values of a constant") {
  // With one row, a process runs one replica, so only the processes can be compared.
  const Real x = ones<double>({1});
  const auto table = [](const Real& rows) { return batch_sum(rows) * tensor<double>({1, 2, 3}); };
  const double count = world().size();
  check_same(run_in_group(table, x), tensor<double>({count, 2 * count, 3 * count}));
  check_error([&] { run_in_group([](const Real&) { return full<double>({}, rank()); }, x); },
              {"from full", "differ between the replicas"});

  const auto total_of = [&](int term) {
    return warnings_from(
        [&] { run_in_group([=](const Real&) { return batch_sum(full<double>({}, term)); }, x); });
  };
  CHECK(total_of(1).find("counted once for each") != std::string::npos);
  CHECK(total_of(1 + rank()).empty());
}

TEST_CASE("joined views and own_rows are one device's, also where a process has no rows") {
  const auto f = [](const Real& x) {
    const std::vector<Real> views = chunk(dropout(cat({x, -x})), 2);
    return all_gather(views[0] * own_rows(softmax(all_gather(views[1]), 0)));
  };
  for (const Rows& rows : splits) {
    manual_seed(3);
    const Real x = randn<double>({rows.total(), 3}).to(own_devices().front());
    manual_seed(4);
    const Real found = run_in_group(f, rows.own(x));
    manual_seed(4);
    check_same(found, f(x));
  }
}

}  // namespace lockstep::test::processes::shardings
