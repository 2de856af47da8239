#include <cmath>

#include "parallel/models.hpp"

namespace lockstep::test::collectives {

TEST_CASE("all_gather keeps every bit, and its gradient is each shard's slice of the sum") {
  // Two rows leave the third replica without any.
  for (const int rows : {2, 5}) {
    const Reals x = (-arange<double>(rows)).to(device()).requires_grad(true);
    auto net = wrapped(Stateless{}, 3);
    const Reals all = net.run([](Stateless&, const Reals& own) { return all_gather(own); }, x);
    check_same(all, x, 0);
    CHECK(std::signbit(all.to_vector().front()));

    // Each replica multiplies its own rows by the sum of all, which gives the square of that sum.
    net.run([](Stateless&, const Reals& own) { return batch_sum(own * sum(all_gather(own))); }, x)
        .backward();
    check_grad(x, std::vector<double>(rows, -rows * (rows - 1)));
  }
}

}  // namespace lockstep::test::collectives
