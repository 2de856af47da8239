#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "lockstep/autograd/forward_state.hpp"
#include "parallel/models.hpp"

namespace lockstep::test::recompute {

using detail::Array;
using detail::PackHook;
using detail::UnpackHook;

/// Runs `block` and keeps none of the values that it saves. The first derivative that needs one
/// runs the block again.
Reals recomputed(const std::function<Reals()>& block, std::atomic<int>& reruns) {
  const auto values = std::make_shared<std::vector<Array>>();
  const auto rerun = [block, values, &reruns, state = detail::ForwardState()] {
    const PackHook collect = [&](const Array& value) {
      values->push_back(value);
      return UnpackHook();
    };
    const detail::Scoped hook(detail::pack_hook(), &collect);
    state.recompute(block);
    ++reruns;
  };
  int count = 0;
  const PackHook drop = [&](const Array& /*value*/) -> UnpackHook {
    return [rerun, values, index = count++] {
      if (values->empty()) rerun();
      return values->at(index);
    };
  };
  const detail::Scoped hook(detail::pack_hook(), &drop);
  return block();
}

struct Net {
  Parameter<double> w = reals({0.5, -1, 2, 0.25});
  Buffer<double> calls = zeros<double>({});
  nn::BatchNorm1d<double> norm{4};
  LOCKSTEP_MODULE(w, calls, norm)

  Reals forward(const Reals& x) const { return tanh(dropout(sin(w * x), 0.5, true)); }
};

Reals batch() { return reshape(cos(arange<double>(32)), {8, 4}).to(device()); }

TEST_CASE("a block with dropout that is rerun at unpack gives the same bits on uneven shards") {
  std::atomic<int> reruns = 0;
  // Returns the input's gradient, the weight's, and the draws that follow.
  const auto train = [&](bool is_wrapped, bool recomputes) {
    const auto loss_of = [&](Net& model, const Reals& x) {
      const Reals noisy = dropout(x, 0.25, true);
      const auto block = [&model, noisy] { return model(noisy); };
      return batch_sum(dropout(recomputes ? recomputed(block, reruns) : block(), 0.25, true));
    };
    manual_seed(3);
    const Reals x = batch().requires_grad(true);
    Net bare = twin_of(Net{});
    DataParallel net(Net{}, {.devices = replicas(3), .shares = {4, 1, 3}});
    (is_wrapped ? net.run(loss_of, x) : loss_of(bare, x)).backward();
    const Reals w = is_wrapped ? net.module().w : bare.w;
    return cat({flatten(*x.grad()), *w.grad(), rand<double>({4}, device())});
  };
  check_same(train(true, true), train(true, false), 0);
  CHECK(reruns == 3);
  check_same(train(false, true), train(false, false), 0);
  CHECK(reruns == 4);
  check_same(train(true, true), train(false, false));
}

TEST_CASE("a rerun repeats no collective and no write to a buffer") {
  using Block = std::function<Reals(Net&, const Reals&)>;
  std::atomic<int> reruns = 0;
  const auto check_refused = [&](const Block& block, const char* operation) {
    auto net = wrapped(Net{}, 3);
    const Reals loss = net.run(
        [&](Net& model, const Reals& x) {
          return batch_sum(recomputed([&block, &model, x] { return block(model, x); }, reruns));
        },
        batch());
    const Reals calls = net.module().calls.clone();
    const Reals mean = net.module().norm.running_mean.clone();
    check_error([&] { loss.backward(); }, {operation, "when backward recomputes"});
    check_same(net.module().calls, calls, 0);
    check_same(net.module().norm.running_mean, mean, 0);
  };
  check_refused([](Net& model, const Reals& x) { return model(x - batch_mean(x)); }, "batch_mean");
  check_refused([](Net& model, const Reals& x) { return model(model.norm(x)); }, "batch_norm");
  check_refused(
      [](Net& model, const Reals& x) {
        model.calls.add_(1);
        return model(x);
      },
      "add_");
  CHECK(reruns == 0);
}

}  // namespace lockstep::test::recompute
