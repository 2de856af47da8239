#include <functional>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"

// The counts that docs/performance.md gives. No kernel runs.
namespace lockstep::test::fused_launches_test {

int launches_on(int index, const std::vector<sim::Queued>& queued) {
  int count = 0;
  for (const sim::Queued& work : queued) {
    count += work.gpu == index && work.kind == sim::Queued::Kind::kernel ? 1 : 0;
  }
  return count;
}

/// Returns the launches of `f`, and those of its derivative.
template <class T, class F>
std::vector<int> launches_of(const Shape& shape, const F& f) {
  const WithFaults only_counting({.skips_kernels = true});
  const Tensor<T> x = empty<T>(shape, gpu(0)).requires_grad(true);
  const auto backward = [&](const auto& y) {
    const auto seed = empty_like(y);
    return launches_on(0, sim::trace([&] { grad(y, x, seed); }));
  };
  decltype(f(x)) y;
  const int forward = launches_on(0, sim::trace([&] { y = f(x); }));
  // `grad` converts a bfloat16 leaf's gradient. A product, whose derivative is one launch, shows
  // how many launches that takes.
  const int conversions = backward(x * 2) - 1;
  return {forward, backward(y) - conversions};
}

TEST_CASE_TEMPLATE("an activation takes one launch each way", T, float, bfloat16) {
  using X = const Tensor<T>&;
  const Shape shape{512, 1024};
  const std::vector once{1, 1};
  CHECK(launches_of<T>(shape, [](X x) { return gelu(x); }) == once);
  CHECK(launches_of<T>(shape, [](X x) { return gelu(x, "tanh"); }) == once);
  CHECK(launches_of<T>(shape, [](X x) { return silu(x); }) == once);
  CHECK(launches_of<T>(shape, [](X x) { return clamp(x, -1, 1); }) == once);
  CHECK(launches_of<T>(shape, [](X x) { return clamp(x, 0); }) == once);
  CHECK(launches_of<T>(shape, [](X x) { return softmax(x, -1); }) == once);
  CHECK(launches_of<T>(shape, [](X x) { return log_softmax(x, -1); }) == once);
}

TEST_CASE("a mean cross entropy takes three launches and two, of which one reads the logits") {
  const auto y = zeros<std::int64_t>({2, 4}, gpu(0));
  const auto loss = [&](const Tensor<bfloat16>& x) { return cross_entropy(transpose(x, 1, 2), y); };
  CHECK(launches_of<bfloat16>({2, 4, 50257}, loss) == std::vector{3, 2});
}

struct Many {
  std::vector<Parameter<bfloat16>> weights;
  LOCKSTEP_MODULE(weights)
};

TEST_CASE("clipping takes three launches and no wait, however many parameters there are") {
  for (const int count : {1, 148, 600}) {
    INFO(count, " parameters");
    const WithFaults only_counting({.skips_kernels = true});
    Many model;
    for (int i = 0; i < count; ++i) model.weights.emplace_back(zeros<bfloat16>(1 + i % 5));
    DataParallel net(std::move(model), {.devices = gpus({0, 1})});
    const auto loss = [](Many& m, const Tensor<bfloat16>& x) {
      return batch_sum(x * cat(m.weights));
    };
    net.run(loss, zeros<bfloat16>({2, 1})).backward();
    clip_grad_norm(net.parameters(), 1);  // The first copy between two GPUs checks their link.

    sim::reset_counters();
    const std::vector<sim::Queued> queued =
        sim::trace([&] { clip_grad_norm(net.parameters(), 1); });
    CHECK(launches_on(0, queued) == 3);
    CHECK(launches_on(1, queued) == 1);
    CHECK(sim::counters().host_waits == 0);
    CHECK(sim::counters().bytes_downloaded == 0);
    CHECK(sim::counters().raw_allocations == 0);
  }
}

}  // namespace lockstep::test::fused_launches_test
