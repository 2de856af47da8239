#include "mpi/world.hpp"
#include "parallel/check_support.hpp"

namespace lockstep::test::processes::checked {

TEST_CASE("under LOCKSTEP_CHECK_PARALLEL a group trains to the same bits") {
  const auto train = [](const char* variable) {
    const checking::CheckVariable setting(variable);
    manual_seed(0);
    DataParallel net(Net{}, in_group());
    std::string bits;
    // Some processes have no rows, or one, and so check other calls than the rest.
    for (const Rows& rows : splits) {
      const Tensor<double> x = randn<double>({rows.total(), 1, 4, 4});
      const Tensor<double> loss = net.run(mean_output, rows.own(x));
      loss.backward();
      bits += bits_of(loss);
    }
    return bits + bits_of(*net.module().conv.weight.grad()) + bits_of(rand<double>({1}));
  };
  const std::string checked = train("1");
  CHECK((checked == train("0")));
}

TEST_CASE("a difference that one process finds under LOCKSTEP_CHECK_PARALLEL reaches all") {
  const checking::CheckVariable on("1");
  DataParallel net(Scale{}, in_group());
  const Tensor<double> x = ones<double>({rank() == last_rank() ? 4 : 1});
  const auto wrong = [](Scale&, const Tensor<double>& rows) {
    return batch_sum(rows / rows.size(0));
  };
  check_error([&] { net.run(wrong, x); }, {"LOCKSTEP_CHECK_PARALLEL", "begins at div"});
  CHECK(net.run(mean_output, x).item() == 1);
}

}  // namespace lockstep::test::processes::checked
