#include <algorithm>
#include <cmath>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace fine_tuning_test {

using namespace lockstep;

struct Net {
  explicit Net(std::int64_t width) : table(5, width), head(width, 3), norm(width) {
    nn::init::normal_(gate);
  }
  nn::Embedding<float> table;
  nn::Linear<float> head;
  nn::BatchNorm1d<float> norm;
  Parameter<float> gate{zeros<float>({2})};
  LOCKSTEP_MODULE(table, head, norm, gate)
};

bool is_all_nan(const Tensor<float>& x) {
  return std::ranges::all_of(x.to_vector(), [](float value) { return std::isnan(value); });
}

TEST_CASE("skip_init leaves NaN for every draw, and the generator where a build leaves it") {
  manual_seed(3);
  const Net drawn(2);
  const std::vector<float> next = randn<float>({4}).to_vector();
  manual_seed(3);
  const Net skipped = nn::skip_init<Net>(2);
  CHECK(randn<float>({4}).to_vector() == next);
  for (const Parameter<float>& weight :
       {skipped.table.weight, skipped.head.weight, skipped.head.bias, skipped.gate}) {
    CHECK(is_all_nan(weight));
  }
  CHECK(skipped.norm.weight.to_vector() == std::vector<float>{1, 1});

  test::check_error([] { nn::skip_init<Net>(-1); }, {"Embedding"});
  CHECK_FALSE(is_all_nan(Net(2).head.weight));
}

TEST_CASE("a module's requires_grad reaches its own parameters on every replica") {
  DataParallel net(Net(2), {.devices = test::replicas(2)});
  net.requires_grad(false);
  net.module().head.requires_grad(true);
  for (const auto& [name, parameter] : net.replica(1).named_parameters()) {
    CHECK(parameter.requires_grad() == name.starts_with("head."));
  }
}

struct WithOwnMethod {
  Parameter<float> weight{zeros<float>({1})};
  int requires_grad(bool /*wanted*/) const { return 7; }
  LOCKSTEP_MODULE(weight)
};

TEST_CASE("a module keeps a requires_grad method of its own") {
  WithOwnMethod own;
  CHECK(own.requires_grad(false) == 7);
  CHECK(own.weight.requires_grad());
}

}  // namespace fine_tuning_test
