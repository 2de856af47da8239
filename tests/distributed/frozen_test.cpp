#include <cstddef>
#include <vector>

#include "parallel/models.hpp"

namespace lockstep::test::frozen {

constexpr std::int64_t width = 128;
constexpr std::size_t weight_bytes = width * width * sizeof(double);

/// A large layer with a small one on each side, so that one bucket may hold all three.
struct Adapted {
  nn::Linear<double> down{width, 1, {.bias = false}};
  nn::Linear<double> base{width, width, {.bias = false}};
  nn::Linear<double> up{1, width, {.bias = false}};
  Reals forward(const Reals& x) const { return base(x) + up(down(x)); }
  LOCKSTEP_MODULE(down, base, up)
};

/// Returns the size of the buffer that holds a parameter's gradient.
std::size_t bucket_bytes_of(const Parameter<double>& parameter) {
  return detail::var(*parameter.grad()).array().storage->bytes();
}

TEST_CASE("frozen weights take no gradient memory, whenever they were frozen") {
  const Reals x = randn<double>({5, width}, device());
  for (const int moment : {0, 1, 2}) {
    CAPTURE(moment);
    Adapted model;
    if (moment == 0) model.base.requires_grad(false);
    DataParallel net(model, {.devices = replicas(2)});
    const std::size_t before = memory_stats(device(1)).allocated_bytes;
    if (moment == 2) sum(net(x)).backward();
    net.module().base.requires_grad(false);
    net.zero_grad();
    sum(net(x)).backward();
    CHECK_FALSE(net.replica(1).base.weight.grad().has_value());
    CHECK(bucket_bytes_of(model.up.weight) <= 2 * width * sizeof(double));
    CHECK(memory_stats(device(1)).allocated_bytes < before + weight_bytes / 4);
  }
}

TEST_CASE("gradients accumulate as on one device while parameters are frozen and unfrozen") {
  DataParallel net(Adapted{}, {.devices = replicas(3)});
  const Adapted one = twin_of(net.module());
  const std::vector<Parameter<double>> many = net.parameters();
  const std::vector<Parameter<double>> single = one.parameters();
  // Each bit says whether one parameter is trained, and the fourth clears the gradients first.
  for (const unsigned step : {1U, 4U, 2U, 12U, 7U, 10U, 5U, 13U}) {
    CAPTURE(step);
    if ((step & 8U) != 0) {
      net.zero_grad();
      one.zero_grad();
    }
    for (std::size_t i = 0; i < many.size(); ++i) {
      many[i].requires_grad(((step >> i) & 1U) != 0);
      single[i].requires_grad(((step >> i) & 1U) != 0);
    }
    const Reals x = randn<double>({4, width}, device());
    sum(square(net(x))).backward();
    sum(square(one(x))).backward();
    check_replicas(net, one);
  }
}

TEST_CASE("a parameter that is frozen between forward and backward is treated as on one device") {
  DataParallel net(Adapted{}, {.devices = replicas(2)});
  const Adapted one = twin_of(net.module());
  const Reals x = randn<double>({4, width}, device());
  const Reals loss = sum(net(x));
  const Reals expected = sum(one(x));
  net.requires_grad(false);
  one.requires_grad(false);
  loss.backward();
  expected.backward();
  check_replicas(net, one);
}

}  // namespace lockstep::test::frozen
